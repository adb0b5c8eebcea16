// Reads a text file line by line: plain or zstd, from a path or standard input.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct ZSTD_DCtx_s;

namespace millpond::detail {

class LineReader {
 public:
  /// "-" is standard input. Compression is known by content, not by name.
  explicit LineReader(const std::string& path);

  /// Without its LF, CRLF or CR, and valid until the next call.
  std::optional<std::string_view> next();

  /// False if the file ended in the middle of the last line returned.
  [[nodiscard]] bool line_was_ended() const noexcept { return line_was_ended_; }
  [[nodiscard]] std::uint64_t line_number() const noexcept { return line_number_; }

  /// Throws invalid_value, naming the file and the current line.
  [[noreturn]] void fail_here(std::string_view cause) const;

 private:
  bool read_raw();
  bool decode_more();
  void skip_byte_order_mark();

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
  bool inside_frame_ = false;
  std::vector<char> raw_;
  std::size_t raw_used_ = 0;
  std::string text_;
  std::size_t text_used_ = 0;
  std::uint64_t line_number_ = 0;
  bool line_was_ended_ = true;
};

}  // namespace millpond::detail
