// Reads a text file line by line.
#include "cli/read/line_reader.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

constexpr std::size_t kChunk = std::size_t{128} << 10;
constexpr std::size_t kLongestLine = std::size_t{1} << 20;

int close_file(std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }

}  // namespace

LineReader::LineReader(const std::string& path, bool growing)
    : name_{path == "-" ? "standard input" : path},
      growing_{growing},
      file_{path == "-" ? stdin : std::fopen(path.c_str(), "rbe"), close_file},
      zstd_{nullptr, ZSTD_freeDCtx},
      text_(kChunk + kPadding) {
  if (!file_) fail_here(std::generic_category().message(errno));
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    file_bytes_ = static_cast<std::uint64_t>(status.st_size);
    can_reopen_ = path != "-" && !path.starts_with("/dev/");
  }
  detect_compression();
  if (growing_ && zstd_) fail_here("a compressed file cannot be followed");
}

void LineReader::detect_compression() {
  std::uint32_t magic = 0;
  while (text_end_ < sizeof(magic)) {
    if (!decode_more()) return;
  }
  std::memcpy(&magic, text_.data(), sizeof(magic));
  const std::string_view start{text_.data(), text_end_};
  for (const auto& [mark, name] :
       {std::pair{"\x1f\x8b", "gzip"}, {"\3757zX", "xz"}, {"BZh", "bzip2"}, {"PK\3\4", "zip"}}) {
    if (start.starts_with(mark)) fail_here(text("this is {} data; unpack it, or use zstd", name));
  }
  if (magic != ZSTD_MAGICNUMBER && (magic & ~0xfU) != ZSTD_MAGIC_SKIPPABLE_START) return;
  zstd_.reset(ZSTD_createDCtx());
  if (!zstd_) throw std::bad_alloc{};
  raw_.assign(text_.data(), text_.data() + text_end_);
  text_end_ = 0;
}

std::size_t LineReader::read_some(char* into, std::size_t most) {
  while (!at_end_) {
    const ssize_t count = read(fileno(file_.get()), into, most);
    if (count >= 0) {
      at_end_ = count == 0 && !growing_;
      bytes_read_ += static_cast<std::uint64_t>(count);
      return static_cast<std::size_t>(count);
    }
    if (errno != EINTR) fail_here(std::generic_category().message(errno));
  }
  return 0;
}

std::size_t LineReader::inflate(char* into, std::size_t most) {
  ZSTD_outBuffer out{into, most, 0};
  while (out.pos == 0) {
    if (raw_used_ == raw_.size()) {
      raw_.resize(kChunk);
      raw_.resize(read_some(raw_.data(), raw_.size()));
      raw_used_ = 0;
    }
    if (raw_.empty() && !inside_frame_) break;
    ZSTD_inBuffer in{raw_.data(), raw_.size(), raw_used_};
    const std::size_t status = ZSTD_decompressStream(zstd_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) fail_here(text("bad zstd data: {}", ZSTD_getErrorName(status)));
    raw_used_ = in.pos;
    inside_frame_ = status != 0;
    if (raw_.empty() && inside_frame_ && out.pos == 0) fail_here("the zstd data is cut off");
  }
  return out.pos;
}

bool LineReader::decode_more() {
  text_end_ -= text_used_;
  std::memmove(text_.data(), text_.data() + text_used_, text_end_);
  text_used_ = 0;
  text_.resize(std::max(text_.size(), text_end_ + kChunk + kPadding));
  char* end = text_.data() + text_end_;
  const std::size_t count = zstd_ ? inflate(end, kChunk) : read_some(end, kChunk);
  text_end_ += count;
  text_[text_end_] = '\n';  // Stops the search for a line's end.
  return count != 0;
}

std::optional<std::string_view> LineReader::next() {
  if (after_return_ && (text_used_ < text_end_ || decode_more())) {
    after_return_ = false;
    if (text_[text_used_] == '\n') ++text_used_;
  }
  if (after_return_) return std::nullopt;
  std::size_t length = 0;
  bool ended = false;
  while (!ended && length <= kLongestLine) {
    if (text_used_ + length == text_end_ && !decode_more()) break;
    const char* line = text_.data() + text_used_;
    length += std::strcspn(line + length, "\r\n");
    if (line[length] == '\0') {
      ++length;
    } else {
      ended = text_used_ + length < text_end_;
    }
  }
  if (!ended && length <= kLongestLine && (length == 0 || growing_)) return std::nullopt;
  ++line_number_;
  if (length > kLongestLine) fail_here("the line is longer than 1 MiB");
  line_was_ended_ = ended;
  line_start_ = text_used_;
  after_return_ = ended && text_[text_used_ + length] == '\r';
  text_used_ += length + (ended ? 1 : 0);
  return without_byte_order_mark({text_.data() + line_start_, length});
}

/// On any line, since files get joined.
std::string_view LineReader::without_byte_order_mark(std::string_view line) const {
  if (line_number_ == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff"))) {
    fail_here("this is UTF-16 text; save it as UTF-8");
  }
  while (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  return line;
}

void LineReader::put_back() noexcept {
  text_used_ = line_start_;
  after_return_ = false;
  --line_number_;
}

std::optional<double> LineReader::share_read() const noexcept {
  if (file_bytes_ == 0) return std::nullopt;
  const std::uint64_t used = bytes_read_ - (raw_.size() - raw_used_);
  return std::min(1.0, static_cast<double>(used) / static_cast<double>(file_bytes_));
}

bool LineReader::was_replaced() const {
  struct stat ours{};
  struct stat named{};
  // Between a rotation's rename and the new file, the path names nothing.
  if (fstat(fileno(file_.get()), &ours) != 0 || stat(name_.c_str(), &named) != 0) return false;
  return ours.st_ino != named.st_ino || ours.st_dev != named.st_dev ||
         std::cmp_less(ours.st_size, bytes_read_);
}

void LineReader::fail_at(std::uint64_t line, std::string_view cause) const {
  if (line == 0) fail(ErrorCode::invalid_value, "{}: {}", name_, cause);
  fail(ErrorCode::invalid_value, "{}: line {}: {}", name_, line, cause);
}

}  // namespace millpond::detail
