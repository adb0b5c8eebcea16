// CuPy's streams, which stay attached for as long as we keep their Python objects.
#pragma once

#include <Python.h>

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "python/bridge.hpp"

namespace millpond::detail::bridge {

/// Needs the interpreter's lock.
class KeptStreams {
 public:
  /// `owner` keeps the handle alive, or is null. Empty if the handle must be treated as bare.
  std::optional<Stream> find(const Pool& pool, int device, CUstream_st* handle, PyObject* owner) {
    if (BareStream{handle}.native_handle() == BareStream{nullptr}.native_handle()) {
      handle = nullptr;
      owner = nullptr;
    } else if (owner == nullptr) {
      return std::nullopt;
    }
    if (is_forked_child()) return std::nullopt;
    const Key key{device, handle, owner};
    const auto found = kept_.find(key);
    if (found != kept_.end() && is_alive(found->second)) return found->second;

    Stream stream = attach_in_group(pool.context(), handle);
    if (kept_.insert_or_assign(key, stream).second) Py_XINCREF(owner);
    drop_unused();
    return stream;
  }

 private:
  struct Key {
    int device;
    CUstream_st* handle;
    PyObject* owner;  ///< Two objects may wrap one handle, and either may be what keeps it.

    friend auto operator<=>(const Key&, const Key&) = default;
  };

  /// Those that neither the program nor a block refers to.
  void drop_unused() {
    std::vector<PyObject*> owners;
    owners.reserve(kept_.size());
    std::erase_if(kept_, [&](const auto& entry) {
      PyObject* owner = entry.first.owner;
      const bool unused = owner != nullptr && Py_REFCNT(owner) == 1 && !is_capturing(entry.second);
      if (unused) owners.push_back(owner);
      return unused;
    });
    // Last, since this destroys the streams and may run any Python code.
    for (PyObject* owner : owners) Py_DECREF(owner);
  }

  std::map<Key, Stream> kept_;
};

}  // namespace millpond::detail::bridge
