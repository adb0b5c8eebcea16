// A kernel that holds its stream until a flag in pinned host memory is set.
#pragma once

namespace millpond::test {

// It gives up after 20 seconds, so that a broken test cannot hang the GPU.
inline constexpr const char* kGateKernel = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry wait_at_gate(.param .u64 p_flag) {
  .reg .pred %p;
  .reg .b32 %open;
  .reg .b64 %flag, %now, %end;
  ld.param.u64 %flag, [p_flag];
  mov.u64 %end, %globaltimer;
  add.u64 %end, %end, 20000000000;
AGAIN:
  ld.volatile.global.u32 %open, [%flag];
  mov.u64 %now, %globaltimer;
  setp.eq.u32 %p, %open, 0;
  setp.lt.and.u64 %p, %now, %end, %p;
  @%p bra AGAIN;
  ret;
}
)";

}  // namespace millpond::test
