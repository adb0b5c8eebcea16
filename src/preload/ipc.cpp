// The hooks for legacy IPC, which lend and borrow where the driver's own handles cannot serve.
#include "api/lending.hpp"
#include "driver/registrations.hpp"
#include "preload/hooks.hpp"
#include "sharing/endpoint.hpp"
#include "sharing/lender.hpp"
#include "stats/call_filter.hpp"

namespace millpond::detail {
namespace {

/// UCX, libfabric and MPI. Their peers keep a handle open long after its transfer, until the same
/// address comes to them as another allocation.
struct Transports : CallFilter {
  Transports() : CallFilter{is_one} {}

  static bool is_one(std::string_view library, std::string_view /*function*/) {
    return is_library(library, "libuct_cuda") || is_library(library, "libfabric") ||
           is_library(library, "libmpi");
  }
};

/// A driver's code says too little here, so the reason is logged too.
template <typename Serve>
CUresult with_reason(Serve serve) {
  return as_driver(serve, [](const Error& error) { say(LogLevel::error, error.what()); });
}

}  // namespace

CUresult ipc_handle(decltype(&cuIpcGetMemHandle) real, CUipcMemHandle* handle,
                    CUdeviceptr address) {
  return with_reason([&] {
    const auto block = locate(address, Ownership::Match::inside);
    if (block && block->address == 0) return real(handle, kNowhere);
    if (!block || block->is_whole || handle == nullptr) return real(handle, address);
    const LoanTerm term =
        immortal<Transports>().is_on_stack() ? LoanTerm::until_freed : LoanTerm::until_given_back;
    *handle = std::bit_cast<CUipcMemHandle>(lend(*block->pool, {block->address}, term));
    return CUDA_SUCCESS;
  });
}

CUresult open_ipc_handle(decltype(&cuIpcOpenMemHandle) real, CUdeviceptr* address,
                         CUipcMemHandle handle, unsigned flags) {
  const std::optional<LoanAddress> loan = LoanAddress::in(std::bit_cast<LoanHandle>(handle));
  if (!loan) return real(address, handle, flags);
  return with_reason([&] {
    if (address == nullptr || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
      return CUDA_ERROR_INVALID_VALUE;
    load_driver();
    CUcontext context = current_context();
    // The driver does not let a process open its own handle either.
    if (context == nullptr || socket_name_of(loan->endpoint) == own_socket_name())
      return CUDA_ERROR_INVALID_CONTEXT;
    const BorrowingPtr borrowing = borrow_in(DriverContext::borrow(context), loan->handle());
    Borrowing::keep(borrowing);
    *address = borrowing->block().begin;
    return CUDA_SUCCESS;
  });
}

CUresult close_ipc_handle(decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address) {
  return as_driver([&] { return Borrowing::close(address) ? CUDA_SUCCESS : real(address); });
}

}  // namespace millpond::detail
