// Graph captures.
#include "driver/capture.hpp"

#include "base/text.hpp"

namespace millpond::detail {

Capture capture_of(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  check(api().capture_info(stream, &status, &id, &graph, nullptr, nullptr),
        "cuStreamGetCaptureInfo");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? Capture{id, graph} : Capture{};
}

void keep_with_graph(CUgraph graph, std::shared_ptr<void> token) {
  if (graph == nullptr) {
    fail(ErrorCode::invalid_value, "the stream's capture was invalidated; end it first");
  }
  using Token = std::shared_ptr<void>;
  const auto drop = [](void* kept) { delete static_cast<Token*>(kept); };
  auto* kept = new Token{std::move(token)};
  CUuserObject object = nullptr;
  CUresult status =
      api().cuUserObjectCreate(&object, kept, drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != CUDA_SUCCESS) drop(kept);
  check(status, "cuUserObjectCreate");

  status = api().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status != CUDA_SUCCESS) api().cuUserObjectRelease(object, 1);
  check(status, "cuGraphRetainUserObject");
}

}  // namespace millpond::detail
