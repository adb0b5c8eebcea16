# Also linked into the tests and the benchmark.
cli_support = static_library(
  'cli_support',
  'choose_device.cpp',
  'patterns.cpp',
  'replay.cpp',
  'simulator.cpp',
  '../stats/line_reader.cpp',
  '../stats/trace_reader.cpp',
  dependencies: [internals, zstd],
)

command = executable(
  'millpond',
  'info_command.cpp',
  'main.cpp',
  'replay_command.cpp',
  cpp_args: '-DMILLPOND_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [internals, cli11, json],
  link_with: [cli_support, library],
  # Argument parsing and printing gain nothing from the time it takes to optimise them.
  override_options: ['optimization=0'],
)
