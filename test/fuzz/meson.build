# Links only under clang; ./dev fuzz builds it.
executable(
  'fuzzer',
  'fuzzer.cpp',
  dependencies: [internals, json],
  link_with: [report_output, report_core, cli_support, core],
  link_args: '-fsanitize=fuzzer',
  build_by_default: false,
)
