// Marks what the library exports for its own front ends alone.
#pragma once

// These symbols carry the exact release as their version, so a mismatched pair does not load.
#define MILLPOND_PRIVATE __attribute__((visibility("default")))
