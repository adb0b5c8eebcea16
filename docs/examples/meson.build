# C++17, and the public headers alone, as a user's program would have.
examples = []
foreach name : ['basics', 'limits']
  examples += executable(
    name,
    name + '.cpp',
    dependencies: millpond_dep,
    override_options: ['cpp_std=c++17'],
    build_by_default: false,
  )
endforeach

# With this folder on LD_LIBRARY_PATH, a program finds the simulated driver in place of the real one.
sim_alias = custom_target(
  input: sim_library,
  output: 'libcuda.so.1',
  command: ['ln', '-sfr', '@INPUT@', '@OUTPUT@'],
)
