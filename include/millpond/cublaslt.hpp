// Optional: picks a cuBLASLt algorithm whose workspace the pool can give. Link cuBLASLt yourself.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <memory>

#include "millpond/workspace.hpp"

namespace millpond {

/// The descriptors that cublasLtMatmul will be given.
struct MatmulProblem {
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  cublasLtMatrixLayout_t d = nullptr;
  std::uint32_t matrix_alignment = 256;  ///< The least of the four pointers', in bytes.
};

namespace impl {

inline Choice<cublasLtMatmulAlgo_t> choose_matmul(cublasLtHandle_t handle,
                                                  const MatmulProblem& problem,
                                                  const Origin& origin) {
  cublasLtMatmulPreference_t preference = nullptr;
  check_library(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
  const std::unique_ptr<cublasLtMatmulPreferenceOpaque_t,
                        decltype(&cublasLtMatmulPreferenceDestroy)>
      owner{preference, cublasLtMatmulPreferenceDestroy};
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_library(
        cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)),
        "cublasLtMatmulPreferenceSetAttribute");
  };
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(matrix, problem.matrix_alignment);
  }

  Candidates<cublasLtMatmulAlgo_t> candidates;
  const auto add_those_within = [&](std::uint64_t bytes) {
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes);
    std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle, problem.operation, problem.a, problem.b, problem.c, problem.d, preference,
        static_cast<int>(results.size()), results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;
    check_library(status, "cublasLtMatmulAlgoGetHeuristic");
    std::for_each(results.begin(), results.begin() + count, [&](const auto& result) {
      if (result.state == CUBLAS_STATUS_SUCCESS) candidates.add(result.algo, result.workspaceSize);
    });
  };
  add_those_within(recommended_cublas_workspace(impl::context_of(origin)));
  if (candidates.all_need_workspace()) add_those_within(0);
  return candidates.choose("cuBLASLt", Alignment::bytes_256, origin);
}

}  // namespace impl

/// The algorithm that cuBLASLt expects to be fastest, of those that need no more than the
/// recommended workspace and no more than the pool can give. It takes a Stream or a BareStream, and
/// optionally a Pool.
template <typename AnyStream, typename... OptionalPool>
[[nodiscard]] Choice<cublasLtMatmulAlgo_t> choose_matmul(cublasLtHandle_t handle,
                                                         const MatmulProblem& problem,
                                                         const AnyStream& stream,
                                                         const OptionalPool&... pool) {
  return impl::choose_matmul(handle, problem, Origin{stream, pool...});
}

}  // namespace millpond
