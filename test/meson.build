subdir('cli')
subdir('toolkit')
subdir('preload')
subdir('python')
subdir('fuzz')

test_flags = [
  '-DMILLPOND_SOURCE="@0@"'.format(meson.project_source_root()),
  '-DMILLPOND_CUDA_ROOT="@0@"'.format(cuda_root),
  '-DMILLPOND_SANITIZED=@0@'.format(get_option('b_sanitize') != 'none'),
  '-DMILLPOND_TOOLKIT_TESTS=@0@'.format(toolkit_tests.length() != 0 and has_runtime_programs),
  '-DMILLPOND_HAS_BACKTRACE=@0@'.format(backtrace.found()),
  toolkit_test_flags,
  '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
]

fmt_tests = static_library(
  'fmt_tests',
  'buffers/lease_test.cpp',
  cpp_args: test_flags + whole_fmt,
  dependencies: [internals, doctest],
  override_options: ['optimization=0'],
  build_by_default: false,
)

tests = executable(
  'millpond-tests',
  command_tests,
  adapter_tests,
  'api/event_test.cpp',
  'api/options_test.cpp',
  'backing/faults_test.cpp',
  'backing/moves_test.cpp',
  'backing/stranding_test.cpp',
  'base/biased_lock_test.cpp',
  'base/units_test.cpp',
  'buffers/aligned_buffer_test.cpp',
  'buffers/bare_test.cpp',
  'buffers/box_test.cpp',
  'buffers/context_test.cpp',
  'buffers/device_buffer_test.cpp',
  'buffers/elements_test.cpp',
  'buffers/first_write_test.cpp',
  'buffers/growth_test.cpp',
  'buffers/view_test.cpp',
  'cache/debug_test.cpp',
  'cache/hits_test.cpp',
  'driver/facts_test.cpp',
  'host/host_pool_test.cpp',
  'host/machine_memory_test.cpp',
  'host/preload_test.cpp',
  'host/stand_in_test.cpp',
  'host/trouble_test.cpp',
  'output/log_test.cpp',
  'output/metrics_test.cpp',
  'output/sample_test.cpp',
  'output/trace_test.cpp',
  'package/compatibility_test.cpp',
  'package/compile_errors_test.cpp',
  'package/install_test.cpp',
  'placement/buddy_test.cpp',
  'placement/extents_test.cpp',
  'placement/heap_test.cpp',
  'placement/window_test.cpp',
  'pool/blocks_test.cpp',
  'pool/devices_test.cpp',
  'pool/every_fault_test.cpp',
  'pool/graphs_test.cpp',
  'pool/lifetime_test.cpp',
  'pool/limits_test.cpp',
  'pool/loans_test.cpp',
  'pool/mix.cpp',
  'pool/mix_test.cpp',
  'pool/model_test.cpp',
  'pool/overflow_test.cpp',
  'pool/region_pages_test.cpp',
  'pool/regions_test.cpp',
  'pool/reuse_test.cpp',
  'pool/shareable_test.cpp',
  'pool/threads_test.cpp',
  'pool/unlocked_test.cpp',
  'preload/answers_test.cpp',
  'preload/functions_test.cpp',
  'preload/run_test.cpp',
  'preload/summary_test.cpp',
  'preload/ways_test.cpp',
  'python/bridge_test.cpp',
  'sharing/endpoint_test.cpp',
  'sharing/lending_test.cpp',
  'sharing/neighbours_test.cpp',
  'sharing/owner_link_test.cpp',
  'sharing/top_test.cpp',
  'sim/checker_test.cpp',
  'stats/sites_test.cpp',
  'stats/snapshot_test.cpp',
  'store/bookkeeping_test.cpp',
  'store/idle_test.cpp',
  'store/slack_test.cpp',
  'streams/streams_test.cpp',
  'streams/thread_end_test.cpp',
  'support/host_allocations.cpp',
  'support/main.cpp',
  'support/rig.cpp',
  'toolkit/programs_test.cpp',
  cpp_args: test_flags,
  dependencies: [internals, doctest, json, cccl_headers],
  link_whole: fmt_tests,
  link_with: [cli_support, core],
  export_dynamic: true,
  override_options: ['optimization=0'],
  build_by_default: false,
)

# The public headers are for other compilers too. An example has them under nvcc.
header_checks = []
clang = find_program('clang++', required: false)
if clang.found()
  header_checks += custom_target(
    input: '../docs/examples/buffers.cpp',
    output: 'buffers-clang.o',
    depfile: 'buffers-clang.d',
    command: [
      clang, '-Wall', '-Wextra', '-Werror', '-std=c++17',
      '-I', meson.project_source_root() / 'include',
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endif

# A program that knows nothing of logs, for the tests of how its process ends.
job = executable(
  'job',
  'output/job.cpp',
  cpp_args: '-g1',
  dependencies: [millpond_dep, threads],
  override_options: ['optimization=0'],
  build_by_default: false,
)

neighbour = executable(
  'neighbour',
  'sharing/neighbour.cpp',
  dependencies: [millpond_dep, cuda_headers, any_driver],
  override_options: ['optimization=0'],
  build_by_default: false,
)

add_languages('c', native: false)
c_program = executable(
  'c-program',
  'c/program.c',
  c_args: ['-pedantic-errors', '-Wno-missing-field-initializers'],
  dependencies: [millpond_dep, cuda_headers, any_driver],
  override_options: ['c_std=c99'],
  build_by_default: false,
)

# The package suite builds its own. These give the linter a compile command.
executable(
  'consumer-unmodified',
  'package/consumer/unmodified.cpp',
  dependencies: preload_dep,
  build_by_default: false,
)
executable(
  'consumer',
  'package/consumer/main.cpp',
  dependencies: millpond_dep,
  build_by_default: false,
)

needed = preload_programs + [c_program, job, neighbour, preload, command, sim_library, sim_alias] + python_package + python_support + examples + toolkit_tests + own_programs + header_checks
alias_target('tests', [tests] + needed)
test('all', tests, depends: needed, timeout: 900)
