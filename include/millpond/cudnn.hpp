// Optional: picks a cuDNN convolution whose workspace the pool can give. Link cuDNN yourself.
#pragma once

#include <cudnn.h>

#include <array>

#include "millpond/workspace.hpp"

namespace millpond {

/// The descriptors of y = convolution(x, w). Gradients have the shapes of x, w and y.
struct ConvolutionProblem {
  cudnnTensorDescriptor_t x = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
};

namespace impl {

/// `operands` are in the order that both `rank` and `measure` take them.
template <typename Ranked, typename Rank, typename Measure, typename... Operands>
auto choose_convolution(cudnnHandle_t handle, const Origin& origin, Rank rank, Measure measure,
                        Operands... operands) {
  check_library(cudnnSetStream(handle, stream_of(origin)), "cudnnSetStream");
  std::array<Ranked, 32> ranking{};
  int count = 0;
  check_library(rank(handle, operands..., static_cast<int>(ranking.size()), &count, ranking.data()),
                "cuDNN's ranking of algorithms");
  Candidates<decltype(Ranked::algo)> candidates;
  std::for_each(ranking.begin(), ranking.begin() + count, [&](const Ranked& ranked) {
    // The ranking's own sizes may be for another math type than the descriptor's.
    std::size_t bytes = 0;
    if (ranked.status == CUDNN_STATUS_SUCCESS &&
        measure(handle, operands..., ranked.algo, &bytes) == CUDNN_STATUS_SUCCESS) {
      candidates.add(ranked.algo, bytes);
    }
  });
  // cuDNN states no alignment. This one meets every rule that has been reported.
  return candidates.choose("cuDNN", Alignment::bytes_512, origin);
}

}  // namespace impl

// Each sets the handle's stream, and returns the algorithm that cuDNN expects to be fastest, of
// those whose workspace the pool can give. Each takes a Stream or a BareStream, and optionally a
// Pool.

template <typename AnyStream, typename... OptionalPool>
[[nodiscard]] Choice<cudnnConvolutionFwdAlgo_t> choose_convolution_forward(
    cudnnHandle_t handle, const ConvolutionProblem& p, const AnyStream& stream,
    const OptionalPool&... pool) {
  return impl::choose_convolution<cudnnConvolutionFwdAlgoPerf_t>(
      handle, Origin{stream, pool...}, cudnnGetConvolutionForwardAlgorithm_v7,
      cudnnGetConvolutionForwardWorkspaceSize, p.x, p.w, p.convolution, p.y);
}

template <typename AnyStream, typename... OptionalPool>
[[nodiscard]] Choice<cudnnConvolutionBwdDataAlgo_t> choose_convolution_backward_data(
    cudnnHandle_t handle, const ConvolutionProblem& p, const AnyStream& stream,
    const OptionalPool&... pool) {
  return impl::choose_convolution<cudnnConvolutionBwdDataAlgoPerf_t>(
      handle, Origin{stream, pool...}, cudnnGetConvolutionBackwardDataAlgorithm_v7,
      cudnnGetConvolutionBackwardDataWorkspaceSize, p.w, p.y, p.convolution, p.x);
}

template <typename AnyStream, typename... OptionalPool>
[[nodiscard]] Choice<cudnnConvolutionBwdFilterAlgo_t> choose_convolution_backward_filter(
    cudnnHandle_t handle, const ConvolutionProblem& p, const AnyStream& stream,
    const OptionalPool&... pool) {
  return impl::choose_convolution<cudnnConvolutionBwdFilterAlgoPerf_t>(
      handle, Origin{stream, pool...}, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
      cudnnGetConvolutionBackwardFilterWorkspaceSize, p.x, p.y, p.convolution, p.w);
}

}  // namespace millpond
