// Which of CUDA's two default streams is meant.
#pragma once

#include <cstdint>

// What a null handle means in the caller's translation unit.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define MILLPOND_NULL_STREAM ::millpond::NullStream::per_thread
#else
#define MILLPOND_NULL_STREAM ::millpond::NullStream::legacy
#endif

namespace millpond {

/// The two default streams, numbered as CUDA numbers their handles.
enum class NullStream : std::uint8_t { legacy = 1, per_thread = 2 };

}  // namespace millpond
