// Keeping the descriptors of pages that have been lent.
#include "sharing/page_export.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <atomic>

#include "sharing/own_descriptor.hpp"

namespace millpond::detail {
namespace {

// The numbers below this are left to the program, since select() can watch no others.
constexpr int kFirstKeptNumber = FD_SETSIZE;

std::atomic<std::size_t> g_kept_exports{0};

struct KeptExport : OwnDescriptor {
  explicit KeptExport(Descriptor descriptor) : OwnDescriptor{std::move(descriptor)} {
    ++g_kept_exports;
  }
  KeptExport(const KeptExport&) = delete;
  KeptExport& operator=(const KeptExport&) = delete;
  ~KeptExport() { --g_kept_exports; }
};

bool may_keep_another() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         g_kept_exports < excess(limit.rlim_cur, kFirstKeptNumber) / 4;
}

Descriptor copy_of(int descriptor, int lowest) {
  return Descriptor{fcntl(descriptor, F_DUPFD_CLOEXEC, lowest)};
}

}  // namespace

Descriptor export_page(PhysicalMemory& page) {
  if (const auto kept = std::static_pointer_cast<const KeptExport>(page.kept_export())) {
    if (Descriptor copy = copy_of(kept->get(), 0)) return copy;
  }
  Descriptor fresh = page.export_descriptor();
  if (!may_keep_another()) return fresh;
  if (Descriptor copy = copy_of(fresh.get(), kFirstKeptNumber))
    page.keep_export(std::make_shared<const KeptExport>(std::move(copy)));
  return fresh;
}

}  // namespace millpond::detail
