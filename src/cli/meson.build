# Also linked into the tests and the benchmark.
cli_support = static_library(
  'cli_support',
  'choose_device.cpp',
  'patterns.cpp',
  'own_files.cpp',
  'progress.cpp',
  'recording.cpp',
  'replay.cpp',
  'simulator.cpp',
  'read/calls.cpp',
  'read/line_reader.cpp',
  'read/pickle.cpp',
  'read/stack_table.cpp',
  'read/torch_frames.cpp',
  'read/torch_history.cpp',
  'read/torch_snapshot.cpp',
  'read/trace_reader.cpp',
  'read/trace_table.cpp',
  cpp_args: '-DMILLPOND_BIN_TO_LIB="@0@"'.format(bin_to_lib),
  dependencies: [internals, zstd],
)

# What a report does for every line.
report_core = static_library(
  'report_core',
  'report/call_digest.cpp',
  'report/collection.cpp',
  'report/course.cpp',
  'report/first_pass.cpp',
  'report/history.cpp',
  'report/log_digest.cpp',
  'report/log_file.cpp',
  'report/snapshot_digest.cpp',
  'report/trace_clock.cpp',
  'report/trace_digest.cpp',
  'read/log_reader.cpp',
  dependencies: [internals, simdjson],
)

page_script = ''
foreach name : ['common', 'time_chart', 'figures', 'flame', 'page']
  page_script += fs.read('report/page' / name + '.js')
endforeach
page_source = configure_file(
  input: 'report/page/page_source.hpp.in',
  output: 'page_source.hpp',
  configuration: {
    'HTML': fs.read('report/page/page.html'),
    'STYLE': fs.read('report/page/page.css'),
    'SCRIPT': page_script,
  },
)

# Argument parsing and printing gain nothing from the time it takes to optimise them.
report_output = static_library(
  'report_output',
  'report/address_map.cpp',
  'report/advice.cpp',
  'report/chart_data.cpp',
  'report/json_output.cpp',
  'report/labels.cpp',
  'report/notes.cpp',
  'report/site_text.cpp',
  'report/text_output.cpp',
  'report/trend.cpp',
  'report/words.cpp',
  page_source,
  dependencies: [internals, json],
  override_options: ['optimization=0'],
)

command = executable(
  'millpond',
  'apart.cpp',
  'fit.cpp',
  'info_command.cpp',
  'main.cpp',
  'process_commands.cpp',
  'python_needs.cpp',
  'replay_command.cpp',
  'report_command.cpp',
  'run_command.cpp',
  'run_summary.cpp',
  'running.cpp',
  'top_command.cpp',
  'report/follow.cpp',
  'report/page_file.cpp',
  page_source,
  dependencies: [internals, cli11, json],
  link_with: [report_output, report_core, cli_support, library],
  override_options: ['optimization=0'],
  link_args: wheel ? ['-Wl,-rpath,$ORIGIN' / bin_to_lib] : [],
  install: true,
  install_dir: command_dir,
  install_rpath: '$ORIGIN' / bin_to_lib,
)
