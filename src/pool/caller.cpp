// The stream that one call was given.
#include "pool/caller.hpp"

namespace millpond::detail {

void Caller::identify_captured(const void* name) {
  // A private pool keeps this key between captures, when a reset may bring the handle round again.
  const std::uint64_t context = context_id(context_of(handle_)) % 4096;
  kind_ = Kind::captured;
  key_ = make_key(KeyKind::captured, reinterpret_cast<std::uintptr_t>(name) ^ (context << 48));
}

void Caller::identify_default(CUcontext fallback) {
  context_ = current_context();
  if (context_ == nullptr) {
    context_ = fallback;
    scope_.emplace(fallback);
  }
  if (handle_ == CU_STREAM_LEGACY) {
    kind_ = Kind::legacy;
    key_ = make_key(KeyKind::legacy, context_id(context_));
  } else {
    // The handle is the same on every thread, and two of them may join one capture.
    thread_local const char this_thread = 0;
    identify(&this_thread);
  }
}

std::optional<Capture> Caller::capture() const {
  const bool capturing = kind_ == Kind::attached ? is_capturing(handle_) : kind_ == Kind::captured;
  return capturing ? std::optional{capture_of(handle_)} : std::nullopt;
}

TimelinePtr Caller::timeline() const {
  if (attachment_ != nullptr) {
    require_alive(*attachment_->context());
    return attachment_->timeline();
  }
  if (kind_ == Kind::legacy) return legacy_timeline(context_);
  return is_bare() ? stream_timeline(key_, handle_) : unknown_timeline(context_of(handle_));
}

}  // namespace millpond::detail
