# The optional headers on the simulated driver, with stand-ins for their libraries.
adapter_tests = []
if has_cublas and has_cudnn
  adapter_tests += files('helpers_test.cpp')
endif
cccl_headers = declare_dependency(
  compile_args: fs.is_dir(cuda_root / 'include/cccl') ? '-isystem' + cuda_root / 'include/cccl' : [],
)
if cudart.found() and cpp.has_header('cuda/memory_resource', dependencies: [cuda_headers, cccl_headers])
  adapter_tests += files('adapters_test.cpp')
endif

# The same with the real libraries and real kernels, in a program of their own.
toolkit_tests = []
if has_cublas and has_cudnn and nvcc.found() and get_option('b_sanitize') == 'none'
  toolkit_tests += executable(
    'millpond-toolkit-tests',
    'libraries_test.cpp',
    'kernels_test.cpp',
    compile_cu.process('kernels.cu', extra_args: '-std=c++17'),
    dependencies: [millpond_dep, toolkit, doctest, threads],
    override_options: ['optimization=1'],
    build_by_default: false,
  )
  toolkit_tests += executable(
    'misuse',
    compile_cu.process('misuse.cu', extra_args: '-std=c++17'),
    dependencies: [millpond_dep, cudart],
    link_language: 'cpp',
    build_by_default: false,
  )
endif
