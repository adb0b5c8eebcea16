// Fills device memory and checks it.
#include "cli/patterns.hpp"

#include <algorithm>
#include <array>

namespace millpond::cli {
namespace {

// PTX, so that the command needs no CUDA compiler. Each thread strides over the whole words, then
// compares the last one to three bytes.
constexpr const char* kKernel = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry check_pattern(.param .u64 p_address, .param .u64 p_size, .param .u32 p_word,
                              .param .u64 p_mismatch) {
  .reg .pred %p;
  .reg .b32 %word, %found, %wrong, %block, %threads, %thread, %blocks;
  .reg .b64 %address, %size, %whole, %at, %step, %pointer;
  ld.param.u64 %address, [p_address];
  ld.param.u64 %size, [p_size];
  ld.param.u32 %word, [p_word];
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  mul.wide.u32 %at, %thread, 4;
  mul.lo.u32 %threads, %threads, %blocks;
  mul.wide.u32 %step, %threads, 4;
  and.b64 %whole, %size, -4;
  mov.u32 %wrong, 0;
WORDS:
  setp.ge.u64 %p, %at, %whole;
  @%p bra BYTES;
  add.u64 %pointer, %address, %at;
  ld.global.u32 %found, [%pointer];
  xor.b32 %found, %found, %word;
  or.b32 %wrong, %wrong, %found;
  add.u64 %at, %at, %step;
  bra WORDS;
BYTES:
  setp.ge.u64 %p, %whole, %size;
  @%p bra DONE;
  add.u64 %pointer, %address, %whole;
  ld.global.u8 %found, [%pointer];
  xor.b32 %found, %found, %word;
  and.b32 %found, %found, 255;
  or.b32 %wrong, %wrong, %found;
  shr.u32 %word, %word, 8;
  add.u64 %whole, %whole, 1;
  bra BYTES;
DONE:
  setp.ne.u32 %p, %wrong, 0;
  ld.param.u32 %word, [p_word];
  ld.param.u64 %pointer, [p_mismatch];
  @%p st.global.u32 [%pointer], %word;
  ret;
}
)";

}  // namespace

Patterns::Patterns(const Context& context) : api_{detail::load_driver()}, context_{context} {
  detail::check(api_.cuModuleLoadData(&module_, kKernel), "cuModuleLoadData");
  detail::check(api_.cuModuleGetFunction(&kernel_, module_, "check_pattern"),
                "cuModuleGetFunction");
  void* memory = nullptr;
  detail::check(api_.cuMemHostAlloc(&memory, sizeof(*mismatch_), CU_MEMHOSTALLOC_DEVICEMAP),
                "cuMemHostAlloc");
  mismatch_ = new (memory) std::atomic<std::uint32_t>{0};
}

Patterns::~Patterns() {
  api_.cuMemFreeHost(mismatch_);  // Waits for the checks that are still running.
  api_.cuModuleUnload(module_);
}

void Patterns::fill(detail::Address address, detail::Bytes size, std::uint32_t word,
                    CUstream stream) const {
  if (size >= 4) {
    detail::check(api_.cuMemsetD32Async(address, word, size / 4, stream), "cuMemsetD32Async");
  }
  for (detail::Bytes at = size / 4 * 4; at < size; ++at, word >>= 8U) {
    detail::check(api_.cuMemsetD8Async(address + at, static_cast<unsigned char>(word), 1, stream),
                  "cuMemsetD8Async");
  }
}

void Patterns::check(detail::Address address, detail::Bytes size, std::uint32_t word,
                     CUstream stream) const {
  constexpr unsigned kThreads = 256;
  const auto blocks = static_cast<unsigned>(std::min<detail::Bytes>(size / 4096 + 1, 4096));
  void* mismatch = mismatch_;
  std::array<void*, 4> arguments{&address, &size, &word, static_cast<void*>(&mismatch)};
  detail::check(api_.cuLaunchKernel(kernel_, blocks, 1, 1, kThreads, 1, 1, 0, stream,
                                    arguments.data(), nullptr),
                "cuLaunchKernel");
}

}  // namespace millpond::cli
