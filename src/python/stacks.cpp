// Reads Python's stacks. It runs no Python code, which a signal handler, a debugger or
// torch.compile could step into in the middle of an allocation.
#include "python/stacks.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <iterator>
#include <ranges>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/process.hpp"
#include "python/bridge.hpp"
#include "python/objects.hpp"
#include "stats/own_code.hpp"
#include "stats/sampling.hpp"

namespace millpond::detail::bridge {
namespace {

// Each keeps its code objects alive. Further stacks are named anew every time.
constexpr std::size_t kMostKnown = kLastSite;
// The function through which PyTorch's Python starts every backward pass.
constexpr const char* kStartsBackward = "_engine_run_backward";

// These pass a null on, so that a chain of them needs one check. The error is dropped.

Object unless_none(PyObject* result) {
  Object value{result};
  if (!value) PyErr_Clear();
  return value.get() != Py_None ? std::move(value) : nullptr;
}

Object attribute(PyObject* object, PyObject* name) {
  return unless_none(object != nullptr ? PyObject_GetAttr(object, name) : nullptr);
}

Object attribute(PyObject* object, const char* name) {
  const Object key{PyUnicode_InternFromString(name)};
  return attribute(key ? object : nullptr, key.get());
}

Object call(const Object& function) {
  return unless_none(function ? PyObject_CallNoArgs(function.get()) : nullptr);
}

std::string bytes_of(PyObject* words) {
  const Object bytes{words != nullptr ? PyUnicode_AsEncodedString(words, "utf-8", "replace")
                                      : nullptr};
  if (!bytes) return PyErr_Clear(), "";
  return {PyBytes_AsString(bytes.get()), static_cast<std::size_t>(PyBytes_Size(bytes.get()))};
}

Object code_of(PyObject* frame) {
  return Object{
      reinterpret_cast<PyObject*>(PyFrame_GetCode(reinterpret_cast<PyFrameObject*>(frame)))};
}

bool starts_backward(PyObject* frame) {
  return bytes_of(attribute(code_of(frame).get(), "co_name").get()) == kStartsBackward;
}

/// From an entry of traceback.format_stack: `  File "train.py", line 12, in step`, and its source.
Frame parse_frame(std::string_view entry) {
  entry = entry.substr(0, entry.find('\n'));
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kIn = ", in ";
  const std::size_t file = entry.find('"') + 1;
  const std::size_t line = entry.rfind(kLine);
  const std::size_t function = entry.rfind(kIn);
  if (line == std::string_view::npos || function == std::string_view::npos || file > line ||
      function < line)
    return {};
  Frame frame{std::string{entry.substr(file, line - file)}, 0,
              std::string{entry.substr(function + kIn.size())}};
  std::from_chars(&entry[line + kLine.size()], &entry[function], frame.line);
  return frame;
}

/// An attribute of every frame, read without the search by name that takes most of the time.
class FrameField {
 public:
  FrameField(PyObject* frame, const char* name)
      : descriptor_{attribute(reinterpret_cast<PyObject*>(Py_TYPE(frame)), name)} {
    if (!descriptor_) throw std::bad_alloc{};
    get_ =
        reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor_.get()), Py_tp_descr_get));
  }

  Object of(PyObject* frame) const { return unless_none(get_(descriptor_.get(), frame, nullptr)); }

 private:
  Object descriptor_;
  descrgetfunc get_ = nullptr;
};

/// Up to kMostFrames, from the innermost outwards.
std::vector<Object> frames_from(PyObject* innermost) {
  std::vector<Object> frames;
  if (innermost == nullptr) return frames;
  static const auto& caller = *new FrameField{innermost, "f_back"};  // Python may end first.
  frames.reserve(kMostFrames);
  for (Object frame{Py_NewRef(innermost)}; frame && frames.size() < kMostFrames;)
    frame = caller.of(frames.emplace_back(std::move(frame)).get());
  return frames;
}

/// Bytes that differ between any two stacks, for as long as their code objects live.
std::string key_of(const std::vector<Object>& frames) {
  if (frames.empty()) return {};
  // A line takes a search to find, but an instruction's offset is at hand.
  static const auto& instruction = *new FrameField{frames.front().get(), "f_lasti"};
  std::array<std::intptr_t, 2 * kMostFrames> places;  // NOLINT(*-member-init)
  std::size_t count = 0;
  for (const Object& frame : frames) {
    const Object offset = instruction.of(frame.get());
    places[count++] = reinterpret_cast<std::intptr_t>(code_of(frame.get()).get());
    places[count++] = offset ? PyLong_AsLong(offset.get()) : 0;
  }
  return {reinterpret_cast<const char*>(places.data()), count * sizeof places[0]};
}

/// The step of a backward pass that this thread is in.
struct BackwardStep {
  std::string name;
  std::vector<std::string> forward;  ///< The outermost first. PyTorch keeps it in anomaly mode.
};

/// The interpreter's lock guards it.
class Stacks {
 public:
  std::vector<std::string> python_folders;

  SiteId read(bool is_for_torch) {
    std::vector<Object> frames = frames_from(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    const BackwardStep step = is_for_torch ? backward_step() : BackwardStep{};
    if (frames.empty() && step.name.empty()) return 0;
    if (!step.forward.empty())
      frames.erase(std::ranges::find_if(frames, starts_backward, &Object::get), frames.end());
    const bool has_caller = step.forward.empty() && !step.name.empty() && is_autograd_thread();

    std::string key = step.name + '\0';
    for (const std::string& entry : step.forward) key += entry;
    key += key_of(frames);
    const std::size_t own_part = key.size();
    if (has_caller) key += key_of_caller();
    if (const auto known = known_.find(key); known != known_.end()) return known->second;

    if (has_caller) {
      std::vector<Object> outer = frames_from(caller_of_backward().get());
      // Another thread may have begun a backward pass since the key was made.
      key.resize(own_part);
      key += caller_key_ = key_of(outer);
      std::ranges::move(outer, std::back_inserter(frames));
    }
    const SiteId site = site_of_frames(name(step, frames), !step.name.empty());
    if (known_.size() == kMostKnown || !known_.emplace(std::move(key), site).second) return site;
    // So that no other code gets those addresses.
    for (const Object& frame : frames) Py_IncRef(code_of(frame.get()).get());
    return site;
  }

 private:
  /// The caller of a backward pass waits in one place until it ends, so it is looked for once.
  const std::string& key_of_caller() {
    const Object number = call(attribute(torch_.get(), current_pass_.get()));
    const long pass = number ? PyLong_AsLong(number.get()) : -1;
    if (pass < 0 || pass != pass_of_caller_) {
      caller_key_ = key_of(frames_from(caller_of_backward().get()));
      pass_of_caller_ = pass;
    }
    return caller_key_;
  }

  /// Through Python, since the adapter does not link the library that has autograd.
  BackwardStep backward_step() {
    if (!torch_)
      torch_.reset(Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C")));
    const Object node = call(attribute(torch_.get(), current_node_.get()));
    if (!node) return {};
    BackwardStep step{bytes_of(call(attribute(node.get(), name_.get())).get())};
    // Asking for a node's metadata makes some.
    if (call(attribute(torch_.get(), is_anomaly_enabled_.get())).get() != Py_True) return step;
    const Object metadata = attribute(node.get(), "metadata");
    PyObject* entries = metadata ? PyDict_GetItemString(metadata.get(), "traceback_") : nullptr;
    for (Py_ssize_t i = 0; entries != nullptr && i < PyList_Size(entries); ++i) {
      step.forward.push_back(bytes_of(PyList_GetItem(entries, i)));
    }
    return step;
  }

  /// The frame of the thread that is waiting for this one, unless several may be.
  static Object caller_of_backward() {
    const Object all = call(Object{Py_XNewRef(PySys_GetObject("_current_frames"))});
    Object found;
    PyObject* thread = nullptr;
    PyObject* frame = nullptr;
    for (Py_ssize_t at = 0; all && PyDict_Next(all.get(), &at, &thread, &frame) != 0;) {
      if (frame == reinterpret_cast<PyObject*>(PyEval_GetFrame()) || !starts_backward(frame))
        continue;
      if (found) return nullptr;
      found.reset(Py_NewRef(frame));
    }
    return found;
  }

  [[nodiscard]] std::vector<Frame> name(const BackwardStep& step,
                                        const std::vector<Object>& frames) const {
    std::vector<Frame> named;
    if (!step.name.empty()) named.push_back({.function = step.name});
    for (const Object& frame : frames) {
      const Object code = code_of(frame.get());
      const int line = PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.get()));
      named.push_back({bytes_of(attribute(code.get(), "co_filename").get()),
                       static_cast<std::uint32_t>(std::max(line, 0)),
                       bytes_of(attribute(code.get(), "co_name").get())});
    }
    for (const std::string& entry : step.forward | std::views::reverse) {
      if (Frame frame = parse_frame(entry); !frame.file.empty()) named.push_back(std::move(frame));
    }
    CodeKind own = CodeKind::launcher;
    for (const Frame& frame : named) own = std::max(own, kind_of(frame));
    for (Frame& frame : named) frame.own = kind_of(frame) == own;
    return named;
  }

  [[nodiscard]] CodeKind kind_of(const Frame& frame) const {
    const auto holds_it = [&](const std::string& folder) { return frame.file.starts_with(folder); };
    return kind_of_code(frame.file, frame.function, std::ranges::any_of(python_folders, holds_it));
  }

  const Object name_{PyUnicode_InternFromString("name")};
  const Object is_anomaly_enabled_{PyUnicode_InternFromString("is_anomaly_enabled")};
  const Object current_pass_{PyUnicode_InternFromString("_current_graph_task_id")};
  const Object current_node_{PyUnicode_InternFromString("_current_autograd_node")};
  Object torch_;
  long pass_of_caller_ = -1;
  std::string caller_key_;
  std::unordered_map<std::string, SiteId> known_;
};

/// Has the interpreter's lock, and leaves the interpreter as it found it.
class Unnoticed {
 public:
  Unnoticed() { PyErr_Fetch(&type_, &value_, &traceback_); }
  Unnoticed(const Unnoticed&) = delete;
  Unnoticed& operator=(const Unnoticed&) = delete;
  ~Unnoticed() {
    PyErr_Restore(type_, value_, traceback_);
    if (collects_ != 0) PyGC_Enable();
    PyGILState_Release(lock_);
  }

 private:
  PyGILState_STATE lock_ = PyGILState_Ensure();
  int collects_ = PyGC_Disable();  // A collection would run destructors, which free blocks.
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

bool (*g_holds_lock)() = nullptr;

SiteId read_python_stack() {
  // Any other caller may have a lock of its own, for which the holder of Python's is waiting.
  const bool may_wait = may_take_host_lock() && PyGILState_GetThisThreadState() != nullptr;
  if (!may_wait && !g_holds_lock()) return 0;
  const Unnoticed unnoticed;
  return immortal<Stacks>().read(may_wait);
}

PyObject* start_reading_stacks(PyObject* /*module*/, PyObject* folders) try {
  for (Py_ssize_t i = 0; i < PyTuple_Size(folders); ++i) {
    immortal<Stacks>().python_folders.push_back(bytes_of(PyTuple_GetItem(folders, i)));
  }
  set_stack_reader(read_python_stack);
  return Py_NewRef(Py_None);
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

PyObject* stop_reading_stacks(PyObject* /*module*/, PyObject* /*nothing*/) {
  set_stack_reader(nullptr);
  return Py_NewRef(Py_None);
}

}  // namespace

bool add_stack_reader(PyObject* module, bool (*holds_lock)()) {
  static std::array functions{
      PyMethodDef{"start_reading_stacks", start_reading_stacks, METH_VARARGS},
      PyMethodDef{"stop_reading_stacks", stop_reading_stacks, METH_NOARGS}, PyMethodDef{}};
  g_holds_lock = holds_lock;
  return PyModule_AddFunctions(module, functions.data()) == 0;
}

}  // namespace millpond::detail::bridge
