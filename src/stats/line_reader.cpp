// Reads a text file line by line.
#include "stats/line_reader.hpp"

#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

constexpr std::size_t kChunk = std::size_t{128} << 10;
constexpr std::size_t kLongestLine = std::size_t{1} << 20;

bool is_zstd(const std::vector<char>& start) {
  std::uint32_t magic = 0;
  if (start.size() >= sizeof(magic)) std::memcpy(&magic, start.data(), sizeof(magic));
  return magic == ZSTD_MAGICNUMBER || (magic & ~0xfU) == ZSTD_MAGIC_SKIPPABLE_START;
}

int close_file(std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }

}  // namespace

LineReader::LineReader(const std::string& path)
    : name_{path == "-" ? "standard input" : path},
      file_{path == "-" ? stdin : std::fopen(path.c_str(), "rbe"), close_file},
      zstd_{nullptr, ZSTD_freeDCtx} {
  if (!file_) fail_here(std::generic_category().message(errno));
  read_raw();
  if (is_zstd(raw_)) {
    zstd_.reset(ZSTD_createDCtx());
    if (!zstd_) throw std::bad_alloc{};
  }
  decode_more();
  skip_byte_order_mark();
}

void LineReader::skip_byte_order_mark() {
  if (text_.starts_with("\xef\xbb\xbf")) text_used_ = 3;
  if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff")) {
    fail_here("this is UTF-16 text; save it as UTF-8");
  }
}

bool LineReader::read_raw() {
  raw_used_ = 0;
  raw_.resize(std::feof(file_.get()) != 0 ? 0 : kChunk);
  if (!raw_.empty()) raw_.resize(std::fread(raw_.data(), 1, raw_.size(), file_.get()));
  if (std::ferror(file_.get()) != 0) fail_here(std::generic_category().message(errno));
  return !raw_.empty();
}

bool LineReader::decode_more() {
  const std::size_t had = text_.size();
  while (text_.size() == had) {
    const bool has_input = raw_used_ < raw_.size() || read_raw();
    if (!has_input && !inside_frame_) return false;
    if (!zstd_) {
      text_.append(raw_.data(), raw_used_ = raw_.size());
      break;
    }
    text_.resize(had + kChunk);
    ZSTD_inBuffer in{raw_.data(), raw_.size(), raw_used_};
    ZSTD_outBuffer out{text_.data(), text_.size(), had};
    const std::size_t status = ZSTD_decompressStream(zstd_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) fail_here(text("bad zstd data: {}", ZSTD_getErrorName(status)));
    raw_used_ = in.pos;
    text_.resize(out.pos);
    inside_frame_ = status != 0;
    if (!has_input && inside_frame_ && out.pos == had) fail_here("the zstd data is cut off");
  }
  return true;
}

std::optional<std::string_view> LineReader::next() {
  const auto is_break = [](char c) { return c == '\n' || c == '\r'; };
  std::string_view rest;
  std::size_t length = 0;
  for (bool more = true;; more = decode_more()) {
    rest = std::string_view{text_}.substr(text_used_);
    length =
        static_cast<std::size_t>(std::find_if(rest.begin(), rest.end(), is_break) - rest.begin());
    // One more character is needed, to tell CR from CRLF.
    if (length + 1 < rest.size() || length > kLongestLine || !more) break;
    text_.erase(0, text_used_);
    text_used_ = 0;
  }
  if (rest.empty()) return std::nullopt;
  ++line_number_;
  if (length > kLongestLine) fail_here("the line is longer than 1 MiB");
  line_was_ended_ = length < rest.size();
  text_used_ += std::min(rest.size(), length + (rest.substr(length).starts_with("\r\n") ? 2 : 1));
  return rest.substr(0, length);
}

void LineReader::fail_here(std::string_view cause) const {
  if (line_number_ == 0) fail(ErrorCode::invalid_value, "{}: {}", name_, cause);
  fail(ErrorCode::invalid_value, "{}: line {}: {}", name_, line_number_, cause);
}

}  // namespace millpond::detail
