subdir('cli')

tests = executable(
  'millpond-tests',
  command_tests,
  'backing/faults_test.cpp',
  'backing/moves_test.cpp',
  'base/biased_lock_test.cpp',
  'base/units_test.cpp',
  'driver/facts_test.cpp',
  'placement/buddy_test.cpp',
  'placement/extents_test.cpp',
  'placement/heap_test.cpp',
  'placement/window_test.cpp',
  'pool/blocks_test.cpp',
  'pool/devices_test.cpp',
  'pool/graphs_test.cpp',
  'pool/hits_test.cpp',
  'pool/lifetime_test.cpp',
  'pool/limits_test.cpp',
  'pool/model_test.cpp',
  'pool/options_test.cpp',
  'pool/streams_test.cpp',
  'pool/threads_test.cpp',
  'sim/checker_test.cpp',
  'support/host_allocations.cpp',
  'support/main.cpp',
  'support/rig.cpp',
  cpp_args: [
    '-DMILLPOND_TRACES="@0@"'.format(meson.project_source_root() / 'bench/traces'),
    '-DMILLPOND_SANITIZED=@0@'.format(get_option('b_sanitize') != 'none'),
    '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  ],
  dependencies: [internals, doctest, json],
  link_with: [cli_support, core],
  export_dynamic: true,
  override_options: ['optimization=0'],
  build_by_default: false,
)

# The public headers are for other compilers too.
header_checks = []
foreach name, flags : {'clang++': ['-Wall', '-Wextra', '-Werror'], 'nvcc': ['-x', 'cu']}
  compiler = find_program(name, required: false)
  if compiler.found()
    header_checks += custom_target(
      input: '../docs/examples/basics.cpp',
      output: 'basics-@0@.o'.format(name.underscorify()),
      depfile: 'basics-@0@.d'.format(name.underscorify()),
      command: [
        compiler, flags, '-std=c++17', '-I', meson.project_source_root() / 'include',
        '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
      ],
    )
  endif
endforeach

needed = [command, sim_library, sim_alias] + examples + own_programs + header_checks
alias_target('tests', [tests] + needed)
test('all', tests, depends: needed, timeout: 900)
