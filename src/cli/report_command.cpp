// millpond report.
#include <sys/resource.h>

#include <iostream>
#include <map>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/follow.hpp"
#include "cli/report/output.hpp"
#include "cli/report/page_file.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

/// Tells of running jobs on standard error, which leaves standard output to the report.
class Commentary {
 public:
  void tell(const Digests& digests) {
    const Labels labels = labels_of(digests);
    for (const Digest* digest : digests) {
      Told& told = told_[digest];
      if (digest->stats.failed_allocations > told.failures && !digest->failures.empty()) {
        const Failure& failure = digest->failures.back();
        std::cerr << detail::text("{:>12}  {}: FAILED: {}\n", when(*digest, failure.t),
                                  labels.at(digest), describe_failure(*digest, failure));
      }
      const std::string status = status_of(*digest, labels.at(digest));
      if (status != told.status) {
        std::cerr << detail::text("{:>12}  {}\n", when(*digest, digest->end), status);
      }
      told = {status, digest->stats.failed_allocations};
    }
  }

 private:
  struct Told {
    std::string status;
    std::uint64_t failures = 0;
  };

  std::map<const Digest*, Told> told_;
};

/// A job may have more ranks and parts than the usual 1024 descriptors.
void allow_many_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

int run_report(const ReportArguments& arguments, bool json) {
  std::optional<PageFile> page;
  if (arguments.html) page.emplace(*arguments.html);
  allow_many_files();

  Collection collection;
  if (arguments.follow) {
    Commentary commentary;
    follow(arguments.files, collection, [&] {
      const Digests digests = collection.digests();
      if (page) page->write(to_page(digests));
      commentary.tell(digests);
    });
  } else {
    Progress progress;
    collection.read_files(arguments.files, progress);
  }

  const Digests digests = collection.digests();
  if (digests.empty()) detail::fail(ErrorCode::invalid_value, "no log had begun");
  if (page) page->write(to_page(digests));
  std::cout << (json ? to_json(digests) : to_text(digests));
  return kSuccess;
}

}  // namespace millpond::cli
