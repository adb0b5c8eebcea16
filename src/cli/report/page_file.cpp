// Writes the page, and loses nothing by it.
#include "cli/report/page_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"

namespace millpond::cli {

namespace fs = std::filesystem;
using detail::fail;

PageFile::PageFile(std::string path) : path_{std::move(path)}, target_{path_} {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (path_.empty() || path_ == "-" || is_directory(status)) {
    fail(ErrorCode::invalid_value, "--html is {}, but must name a file", detail::quote(path_));
  }
  is_special_ = exists(status) && !is_regular_file(status);
  if (is_special_) return;
  if (const fs::path real = fs::canonical(path_, error); !error) target_ = real;
  if (access(fs::absolute(target_).parent_path().c_str(), W_OK) != 0) {
    fail(ErrorCode::invalid_value, "cannot write {}: {}", path_,
         std::generic_category().message(errno));
  }
  check_replaceable();
}

void PageFile::check_replaceable() const {
  std::error_code absent;
  if (fs::file_size(target_, absent) == 0 || absent) return;
  std::string start(14, ' ');
  std::ifstream{target_}.read(start.data(), static_cast<std::streamsize>(start.size()));
  if (detail::lower_case(start) != "<!doctype html") {
    fail(ErrorCode::invalid_value, "--html would overwrite {}, which is not a page", path_);
  }
}

void PageFile::write(std::string_view page) const {
  if (!is_special_) check_replaceable();
  const std::string draft = is_special_ ? target_ : detail::text("{}.{}.tmp", target_, getpid());
  std::FILE* file = std::fopen(draft.c_str(), is_special_ ? "we" : "wxe");
  bool written = file != nullptr && std::fwrite(page.data(), 1, page.size(), file) == page.size();
  written = file != nullptr && std::fclose(file) == 0 && written;
  if (written && (is_special_ || std::rename(draft.c_str(), target_.c_str()) == 0)) return;
  const int cause = errno;
  if (file != nullptr && !is_special_) unlink(draft.c_str());
  throw std::system_error{cause, std::generic_category(), "cannot write " + path_};
}

}  // namespace millpond::cli
