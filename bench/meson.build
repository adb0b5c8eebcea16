# Built by the target "bench" alone. A peer that is not found is left out, and fails the run.
worker = static_library(
  'worker',
  'made_up.cpp',
  'two_threads.cpp',
  'worker.cpp',
  dependencies: internals,
  build_by_default: false,
)
worker_dep = declare_dependency(
  include_directories: '.',
  dependencies: internals,
  link_with: [worker, cli_support, library],
)

own_programs = [
  executable(
    'millpond-bench',
    'main.cpp',
    'results.cpp',
    dependencies: [internals, cli11, json],
    link_with: [cli_support, library],
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  executable(
    'bench-millpond',
    'millpond.cpp',
    'logging.cpp',
    'owners.cpp',
    dependencies: worker_dep,
    build_by_default: false,
  ),
  executable('bench-reading', 'reading.cpp', dependencies: worker_dep, build_by_default: false),
]

# Release 0.1.0 has none.
has_host_pool = import('fs').exists('../include/millpond/host_pool.hpp')
if has_host_pool
  own_programs += executable(
    'bench-host',
    'host.cpp',
    dependencies: worker_dep,
    build_by_default: false,
  )
endif

peers = {}
if cudart.found()
  peers += {'cuda': ['peers/cuda.cpp', []]}
endif

if cudart.found() and nvcc.found()
  cub_flags = [
    '-std=c++20', '-O3', '-DNDEBUG',
    '-I', meson.current_source_dir(), '-I', meson.project_source_root() / 'src',
  ]
  peers += {'cub': [compile_cu.process('peers/cub.cu', extra_args: cub_flags), []]}
endif

# It knows nothing of millpond, and has the runtime linked in as nvcc would.
cudart_static = cpp.find_library('cudart_static', dirs: cuda_folders, required: false)
unmodified = []
if nvcc.found() and cudart_static.found() and get_option('b_sanitize') == 'none'
  unmodified += executable(
    'bench-unmodified',
    compile_cu.process('unmodified.cu', extra_args: ['-std=c++17', '-O3', '-arch=sm_80']),
    dependencies: [cudart_static, threads, dl],
    link_language: 'cpp',
    build_by_default: false,
  )
  peers += {'preload': ['preload.cpp', []]}
endif

if has_cublas and has_cudnn
  peers += {'workspaces': ['workspaces.cpp', toolkit]}
endif

# The tests use these too. Release 0.1.0 does not look for the math libraries.
has_solvers = get_variable('has_math', false) and nvcc.found() and get_option('b_sanitize') == 'none'
if has_solvers
  solvers = static_library(
    'solvers',
    compile_cu.process('solvers.cu', extra_args: ['-std=c++17', '-O2']),
    build_by_default: false,
  )
  solvers_dep = declare_dependency(include_directories: '.', link_with: solvers, dependencies: toolkit)
  peers += {'solver': ['solver.cpp', solvers_dep]}
endif

torch = get_option('torch_root')
if get_option('bench_torch').require(cudart.found() and torch != '').allowed()
  torch_dep = declare_dependency(
    compile_args: ['-isystem' + torch / 'include'],
    dependencies: [
      cpp.find_library('c10', dirs: torch / 'lib'),
      cpp.find_library('c10_cuda', dirs: torch / 'lib'),
    ],
  )
  peers += {'torch': ['peers/torch.cpp', torch_dep]}
  if has_host_pool
    peers += {'torch-host': ['peers/torch_host.cpp', torch_dep]}
  endif
endif

rmm = get_option('rmm_root')
has_rmm = get_option('bench_rmm').require(cudart.found() and rmm != '').allowed()
if has_rmm
  rmm_dep = declare_dependency(
    # RMM needs its own copy of CCCL to come before the toolkit's.
    compile_args: [
      '-isystem' + rmm / 'librmm/include/rapids',
      '-isystem' + rmm / 'librmm/include',
      '-isystem' + rmm / 'rapids_logger/include',
    ],
    dependencies: [
      cpp.find_library('rmm', dirs: rmm / 'librmm/lib64'),
      cpp.find_library('rapids_logger', dirs: rmm / 'rapids_logger/lib64'),
    ],
    link_args: '-Wl,--no-as-needed,--disable-new-dtags',
  )
  peers += {'rmm': ['peers/rmm.cpp', rmm_dep]}
endif

peer_programs = []
foreach name, parts : peers
  peer_programs += executable(
    'bench-' + name,
    parts[0],
    cpp_args: '-DNDEBUG',
    dependencies: [parts[1], worker_dep, cudart],
    link_language: 'cpp',
    build_by_default: false,
  )
endforeach

alias_target('bench', own_programs + peer_programs + unmodified + [sim_library, command, preload])
