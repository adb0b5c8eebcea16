// Runs a program that prints figures.
#pragma once

#include <cstdio>
#include <map>
#include <sstream>
#include <string>

namespace millpond::bench {

inline std::string shell_word(const std::string& word) {
  std::string result = "'";
  for (const char c : word) result += c == '\'' ? std::string{"'\\''"} : std::string(1, c);
  return result + "'";
}

/// Takes lines of "VALUE NAME". Returns whether it ran to its end.
inline bool read_figures(const std::string& command, std::map<std::string, double>& figures) {
  // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): every word is quoted.
  std::FILE* output = popen(command.c_str(), "re");
  if (output == nullptr) return false;
  std::string lines;
  for (int c = 0; (c = std::fgetc(output)) != EOF;) lines += static_cast<char>(c);
  std::istringstream text{lines};
  std::string measure;
  for (double value = 0; text >> value >> std::ws && std::getline(text, measure);) {
    figures[measure] = value;
  }
  return pclose(output) == 0;
}

}  // namespace millpond::bench
