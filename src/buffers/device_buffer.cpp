// Resizable buffers.
#include "millpond/device_buffer.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "buffers/first_write.hpp"
#include "buffers/view.hpp"

namespace millpond::impl {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

// From this size a buffer has pages of its own. Below it, a copy is quicker than mapping them.
constexpr Bytes kLeastGrowable = 64 * kMiB;
// A large one grows by at least this, which is what it would get anyway.
constexpr Bytes kGrowthStep = 2 * kMiB;

bool is_large(Bytes bytes, Alignment alignment) {
  return bytes >= kLeastGrowable && alignment.bytes() <= kGrowthStep;
}

/// A buffer shares it with its copies.
// NOLINTNEXTLINE(misc-multiple-inheritance)
struct SharedHome : BufferHome, std::enable_shared_from_this<SharedHome> {
  SharedHome(KeptStream kept, const Pool& from)
      : BufferHome{std::move(kept), nullptr, {}, true}, source{from} {}

  Pool source;
  ContextPtr kept_context;
};

std::shared_ptr<const BufferHome> home_at(const Origin& origin) {
  const Source source = Source::of(origin);
  auto home = std::make_shared<SharedHome>(KeptStream{source}, source.pool);
  home->kept_context = Source::context_named_by(origin);
  return home;
}

/// Null if the view does not say.
std::shared_ptr<const BufferHome> home_for_copy_of(const RawView& view) {
  const BufferHome* own = own_home_of(view);
  if (own != nullptr && own->is_shared)
    return static_cast<const SharedHome*>(own)->shared_from_this();
  if (view.size == 0) return nullptr;
  KeptStream stream = home_of(view).stream;
  const std::shared_ptr<PoolCore> core = open_pool_at(detail::address_of(view.data));
  const Pool pool =
      core ? Access::wrap(std::make_shared<const PoolHandle>(PoolHandle{core, nullptr}))
           : default_pool_of(stream.context()->device());
  return std::make_shared<SharedHome>(std::move(stream), pool);
}

/// Where `part` begins in `whole`, if it does.
std::optional<Bytes> offset_in(const RawView& whole, const RawView& part) {
  const Bytes offset = detail::address_of(part.data) - detail::address_of(whole.data);
  return offset < whole.size ? std::optional{offset} : std::nullopt;
}

}  // namespace

RawBuffer::RawBuffer(const Origin& origin, Alignment alignment)
    : home_{home_at(origin)}, null_{NullStream::legacy}, alignment_{alignment} {}

RawBuffer::RawBuffer(const Origin& origin, Alignment alignment, std::size_t bytes,
                     const void* value, std::size_t element_size)
    : RawBuffer{origin, alignment} {
  const bool has_stream = Source::names_a_stream(origin);
  const auto write = [&](const Queue& queue, Address at) {
    queue.fill(at, bytes, value, element_size);  // NOLINT(*-suspicious-call-argument)
  };
  if (!has_stream && try_start_apart(bytes, write)) return;
  reserve(bytes);
  resize(bytes, value, element_size);
  if (has_stream || bytes == 0) return;
  if (const StreamUse stream = home_->stream.use(); !stream.capture())
    Queue{stream, Waits::yes}.finish();
}

RawBuffer::RawBuffer(const Origin& origin, Alignment alignment, ConstHostBytes from)
    : RawBuffer{origin, alignment} {
  const auto write = [&](const Queue& queue, Address at) { queue.upload(at, from); };
  if (Source::names_a_stream(origin) || !is_pageable(from.data()) ||
      !try_start_apart(from.size(), write))
    assign_host(from);
}

template <typename Write>
bool RawBuffer::try_start_apart(std::size_t bytes, Write write) {
  const StreamUse stream = home_->stream.use();
  const Source source = source_of(stream, static_cast<const SharedHome&>(*home_).source);
  if (!try_write_apart(holding_, bytes, alignment_, is_large(bytes, alignment_), source, write))
    return false;
  size_ = bytes;
  return true;
}

RawBuffer::RawBuffer(const RawView& from, NullStream null, Alignment alignment)
    : home_{home_for_copy_of(from)}, null_{null}, alignment_{alignment} {
  assign(from);
}

const BufferHome& RawBuffer::home() {
  if (!home_) home_ = home_at(null_);
  return *home_;
}

Stream RawBuffer::stream() const {
  if (!home_) return *Source::of(null_).stream;
  const StreamUse stream = home_->stream.use();
  if (stream.attached() == nullptr)
    fail(ErrorCode::invalid_value, "this buffer is on a bare stream; ask for its bare_stream()");
  return *stream.attached();
}

BareStream RawBuffer::bare_stream() const {
  return BareStream{home_ ? home_->stream.use().handle() : impl::stream_of(Origin{null_})};
}

/// Gets room for `bytes`, or for `wished` if that is to be had at once, and has `contents` at its
/// start afterwards. If it throws, the buffer is as it was.
void RawBuffer::set_capacity(std::size_t bytes, std::size_t wished, const RawView& contents) {
  const StreamUse stream = home().stream.use();
  const Source source = source_of(stream, static_cast<const SharedHome&>(*home_).source);
  const bool large = is_large(bytes, alignment_);
  const Bytes in_pages = wished > bytes ? std::max(bytes, align_up(bytes, kGrowthStep)) : bytes;
  const bool in_place = contents.size == 0 || contents.data == view().data;
  if (large && in_place && capacity() != 0 && Holdings::try_resize(holding_, in_pages, source))
    return;

  Holding fresh;
  const bool served =
      (large && Holdings::try_resize(fresh, in_pages, source)) ||
      (wished > bytes &&
       Holdings::try_allocate(fresh, wished - 1, wished, alignment_, Holder::buffer, source));
  if (!served) Holdings::allocate(fresh, bytes, alignment_, Holder::buffer, source);
  // A graph that has used the old block will go on doing so, and its user cannot keep it.
  BufferHome{{}, Holdings::pool_of(holding_), Access::ref(holding_.block())}.note_use(stream);
  RawView{fresh.block().data(), contents.size, home_.get()}.copy_from(contents);
  holding_ = std::move(fresh);
}

void RawBuffer::reserve(std::size_t bytes) {
  if (bytes > capacity()) set_capacity(bytes, bytes, view());
}

/// Growing by half at a time keeps a run of small steps cheap.
void RawBuffer::make_room(std::size_t bytes) {
  if (bytes > capacity()) set_capacity(bytes, capacity() + capacity() / 2, view());
}

void RawBuffer::resize(std::size_t bytes) {
  make_room(bytes);
  size_ = bytes;
}

void RawBuffer::resize(std::size_t bytes, const void* value, std::size_t element_size) {
  make_room(bytes);
  if (bytes > size_) {
    RawView{view().data, bytes, home_.get()}
        .part(size_, bytes - size_, 1)
        .fill(value, element_size);
  }
  size_ = bytes;
}

void RawBuffer::shrink_to_fit() {
  if (size_ != capacity()) set_capacity(size_, size_, view());
}

void RawBuffer::assign(const RawView& from) {
  const Bytes offset = offset_in({view().data, capacity()}, from).value_or(0);
  if (offset != 0 && offset < from.size) {  // The two overlap.
    set_capacity(capacity(), capacity(), from);
  } else {
    if (from.size > capacity()) {
      can_order(home().stream.use(), home_of(from).stream.use());  // Refuses before any change.
      set_capacity(from.size, from.size, view());
    }
    RawView{view().data, from.size, home_.get()}.copy_from(from);
  }
  size_ = from.size;
}

void RawBuffer::assign_host(ConstHostBytes from) {
  if (from.size() > capacity()) {
    const Queue refuses_a_capture{home().stream.use(), Waits::yes};
    set_capacity(from.size(), from.size(), view());
  }
  RawView{view().data, from.size(), home_.get()}.copy_from_host(from);
  size_ = from.size();
}

void RawBuffer::append(const RawView& from) {
  if (from.size == 0) return;
  can_order(home().stream.use(), home_of(from).stream.use());  // Refuses before any change.
  const std::optional<Bytes> own = offset_in(view(), from);    // Making room may move those bytes.
  make_room(size_ + from.size);
  const RawView all{view().data, size_ + from.size, home_.get()};
  all.part(size_, from.size, 1).copy_from(own ? all.part(*own, from.size, 1) : from);
  size_ = all.size;
}

void RawBuffer::append_host(ConstHostBytes from) {
  if (from.size() == 0) return;
  const Queue refuses_a_capture{home().stream.use(), Waits::yes};
  make_room(size_ + from.size());
  const RawView all{view().data, size_ + from.size(), home_.get()};
  all.part(size_, from.size(), 1).copy_from_host(from);
  size_ = all.size;
}

}  // namespace millpond::impl
