# Named like no real driver, so that nothing loads it by accident.
sim_library = shared_library(
  'millpond_sim',
  'capture.cpp',
  'contents.cpp',
  'context_calls.cpp',
  'machine.cpp',
  'memory.cpp',
  'memory_calls.cpp',
  'scheduler.cpp',
  'stream_calls.cpp',
  'work_calls.cpp',
  include_directories: private_includes,
  dependencies: [cuda_headers, threads],
  cpp_args: '-fno-semantic-interposition',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
)
