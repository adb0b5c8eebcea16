// Slices, and transfers to and from them.
#include "base/text.hpp"
#include "buffers/box_state.hpp"
#include "buffers/queue.hpp"

namespace millpond {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

Address address_of(const DevicePtr& slice) { return detail::address_of(slice.as_raw()); }

/// Makes the box safe to use on that stream, and to drop right after.
void join(const BoxState& box, const StreamUse& stream) {
  box.note_use(stream);
  const bool is_own = box.stream.is(stream);
  // A bare handle may by now be a new stream's, while the old one still has work.
  if (is_own && stream.attached() != nullptr) return;
  // No event reaches into or out of a capture. A graph's launch is the user's to order.
  if (box.ready.event && box.ready.capture == stream.capture_id() && !box.context->gone()) {
    stream.wait_for(box.ready.event.get());
  }
  if (!is_own) record_use(*box.pool, box.block, stream);
}

/// Runs a transfer on `stream`, or if that is null on the slice's own, to its end.
template <typename Enqueue>
void transfer(const DevicePtr& slice, const StreamRef* stream, Enqueue enqueue) {
  if (slice.empty()) return;
  const BoxState& box = Slices::box_of(slice);
  const Queue queue{stream != nullptr ? StreamUse::of(*stream) : box.stream.use(),
                    stream != nullptr ? Waits::no : Waits::yes};
  require_same_device(queue.stream(), *box.context);
  join(box, queue.stream());
  enqueue(queue, address_of(slice));
  queue.finish();
}

void upload_slice(const DevicePtr& to, ConstHostBytes from, const StreamRef* stream) {
  require_equal_sizes(to.size(), from.size());
  require_address(from.data(), from.size());
  transfer(to, stream, [&](const Queue& queue, Address at) { queue.upload(at, from); });
}

void download_slice(HostBytes to, const DevicePtr& from, const StreamRef* stream) {
  require_equal_sizes(to.size(), from.size());
  require_address(to.data(), to.size());
  transfer(from, stream, [&](const Queue& queue, Address at) { queue.download(to, at); });
}

void set_slice(const DevicePtr& slice, std::uint32_t value, Bytes width, const StreamRef* stream) {
  if (slice.size() % width != 0) {
    fail(ErrorCode::invalid_value, "cannot fill {} bytes: that is no multiple of {}", slice.size(),
         width);
  }
  if (address_of(slice) % width != 0) {
    fail(ErrorCode::invalid_value, "cannot fill at {:#x}: that is no multiple of {}",
         address_of(slice), width);
  }
  transfer(slice, stream,
           [&](const Queue& queue, Address at) { queue.set(at, slice.size(), value, width); });
}

/// False if there is nothing to do.
bool check_copy(const DevicePtr& to, const DevicePtr& from) {
  require_equal_sizes(to.size(), from.size());
  if (to.empty() || to.as_raw() == from.as_raw()) return false;
  require_apart(address_of(to), address_of(from), to.size());
  return true;
}

void enqueue_copy(const Queue& queue, const DevicePtr& to, const DevicePtr& from) {
  queue.copy({address_of(to), Slices::box_of(to).context.get()},
             {address_of(from), Slices::box_of(from).context.get()}, to.size());
}

}  // namespace

DevicePtr DevicePtr::subslice(std::size_t from, std::size_t to) const {
  if (from > to || to > size_) {
    fail(ErrorCode::invalid_value, "bytes {} to {} are out of range for a slice of {}", from, to,
         size_);
  }
  DevicePtr slice = *this;
  slice.data_ = static_cast<char*>(data_) + from;
  slice.size_ = to - from;
  return slice;
}

Context DevicePtr::context() const {
  if (box_ == nullptr) fail(ErrorCode::invalid_value, "this slice has no box, and so no context");
  return Access::wrap(box_->context);
}

impl::RawView DevicePtr::bytes() const noexcept { return {data_, size_, box_}; }

void DevicePtr::upload(ConstHostBytes from) const { upload_slice(*this, from, nullptr); }

void DevicePtr::upload(ConstHostBytes from, StreamRef stream) const {
  upload_slice(*this, from, &stream);
}

void DevicePtr::upload_owned(impl::OwnedBytes from, StreamRef stream) const {
  require_equal_sizes(size_, from.size);
  transfer(*this, &stream,
           [&](const Queue& queue, Address at) { queue.upload(at, std::move(from)); });
}

void DevicePtr::download(HostBytes to) const { download_slice(to, *this, nullptr); }

void DevicePtr::download(HostBytes to, StreamRef stream) const {
  download_slice(to, *this, &stream);
}

void DevicePtr::load(ConstHostBytes from) const { upload(from); }

void DevicePtr::load(ConstHostBytes from, const Stream& stream) const { upload(from, stream); }

void DevicePtr::load_owned(impl::OwnedBytes from, const Stream& stream) const {
  upload_owned(std::move(from), stream);
}

void DevicePtr::store(HostBytes to) const { download(to); }

void DevicePtr::store(HostBytes to, const Stream& stream) const { download(to, stream); }

void DevicePtr::copy_from(const DevicePtr& from) const {
  if (!check_copy(*this, from)) return;
  transfer(*this, nullptr, [&](const Queue& queue, Address /*at*/) {
    const KeptStream& source = from.box_->stream;
    if (!source.is(queue.stream())) Queue{source.use(), Waits::yes}.finish();
    enqueue_copy(queue, *this, from);
  });
}

void DevicePtr::copy_from(const DevicePtr& from, const Stream& stream) const {
  copy_from(from, StreamRef{stream});
}

void DevicePtr::copy_from(const DevicePtr& from, StreamRef stream) const {
  if (!check_copy(*this, from)) return;
  const Queue queue{StreamUse::of(stream), Waits::no};
  if (queue.stream().device() != from.box_->context->device())
    require_same_device(queue.stream(), *box_->context);
  join(*box_, queue.stream());
  join(*from.box_, queue.stream());
  enqueue_copy(queue, *this, from);
}

void DevicePtr::set(std::uint32_t value, std::size_t width, const Stream* stream) const {
  stream != nullptr ? set(value, width, *stream) : set_slice(*this, value, width, nullptr);
}

void DevicePtr::set(std::uint32_t value, std::size_t width, StreamRef stream) const {
  set_slice(*this, value, width, &stream);
}

}  // namespace millpond
