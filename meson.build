project(
  'millpond',
  'cpp',
  version: run_command(
    'awk', '/^#define MILLPOND_VERSION_(MAJOR|MINOR|PATCH) / { printf "%s%s", dot, $3; dot = "." }',
    files('include/millpond/version.h'),
    check: true,
  ).stdout(),
  meson_version: '>=0.63',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

fs = import('fs')
cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments('-Wshadow', '-Wconversion', '-Wno-missing-field-initializers'),
  language: 'cpp',
)

wheel = get_option('wheel')
python_wanted = get_option('python').disable_auto_if(meson.is_subproject())
python = import('python').find_installation(wheel ? '' : 'python3', required: python_wanted)
has_python = false
if python.found()
  python_include = python.get_path('include')
  has_python = python_wanted.require(
    python.language_version().version_compare('>=3.10') and fs.is_file(python_include / 'Python.h'),
    error_message: 'found no Python.h of Python 3.10 or later; on Debian, install python3-dev',
  ).allowed()
  python_headers = declare_dependency(compile_args: '-isystem' + python_include)
endif

# The library needs cuda.h alone: it opens the driver at run time.
cuda_roots = [get_option('toolkit_root')]
if cuda_roots == ['']
  cuda_roots = []
  nvcc_on_path = find_program('nvcc', required: false)
  if nvcc_on_path.found()
    cuda_roots += fs.parent(fs.parent(nvcc_on_path.full_path()))
  endif
  cuda_roots += ['/usr/local/cuda', '/opt/cuda', '/usr', meson.current_source_dir() / '.deps/cuda']
  if wheel
    find_wheel = 'import nvidia.cuda_runtime as wheel; print(*wheel.__path__, sep="\\n")'
    cuda_roots += run_command(python, '-c', find_wheel, check: false).stdout().strip().split('\n')
  endif
endif
cuda_root = ''
foreach root : cuda_roots
  header = root / 'include/cuda.h'
  if cuda_root == '' and fs.is_file(header)
    if cpp.get_define('CUDA_VERSION', prefix: '#include "@0@"'.format(header)).to_int() >= 12000
      cuda_root = root
    endif
  endif
endforeach
if cuda_root == ''
  error('Found no cuda.h of CUDA 12.0 or later. ./dev build fetches it; or pass -Dtoolkit_root=DIR.')
endif
cuda_headers = declare_dependency(
  compile_args: cuda_root == '/usr' ? [] : ['-isystem' + cuda_root / 'include'],
)

# Only examples, tests and benchmarks need the rest of the toolkit.
cuda_folders = [cuda_root / 'lib64', cuda_root / 'lib']
nvcc = find_program(cuda_root / 'bin/nvcc', required: get_option('nvcc'))
cudart = cpp.find_library('cudart', dirs: cuda_folders, required: get_option('cudart'))
libraries = [cudart]
foreach name, header : {'cublas': 'cublas_v2.h', 'cublasLt': 'cublasLt.h', 'cudnn': 'cudnn.h'}
  feature = get_option(name == 'cudnn' ? 'cudnn' : 'cublas')
  found = cpp.find_library(name, dirs: cuda_folders, required: feature)
  usable = cudart.found() and found.found() and cpp.has_header(header, dependencies: cuda_headers)
  libraries += feature.require(usable).allowed() ? found : dependency('', required: false)
endforeach
has_cublas = libraries[1].found() and libraries[2].found()
has_cudnn = libraries[3].found()

math_libraries = []
foreach name, header : {'cusparse': 'cusparse.h', 'cusolver': 'cusolverDn.h', 'cufft': 'cufft.h'}
  found = cpp.find_library(name, dirs: cuda_folders, required: get_option('math_libraries'))
  if found.found() and cpp.has_header(header, dependencies: cuda_headers)
    math_libraries += found
  endif
endforeach
has_math = get_option('math_libraries').require(
  has_cublas and math_libraries.length() == 3,
  error_message: 'it needs cuBLAS, and the headers of cuSPARSE, cuSOLVER and cuFFT',
).allowed()
toolkit = declare_dependency(dependencies: [cuda_headers, libraries, math_libraries])

# Meson's own CUDA support would make nvcc a need of the whole project.
if nvcc.found()
  compile_cu = generator(
    nvcc,
    output: '@BASENAME@.o',
    depfile: '@BASENAME@.d',
    arguments: [
      '-I', meson.project_source_root() / 'include', '-Xcompiler=-fPIC', '@EXTRA_ARGS@',
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endif

threads = dependency('threads')
dl = cpp.find_library('dl', required: false)
cli11 = dependency('CLI11', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')

# Used as headers alone, so that the library brings no version of them into its host program.
fmt_headers = dependency('fmt', version: '>=8', include_type: 'system').partial_dependency(
  compile_args: true,
  includes: true,
)
spdlog_headers = dependency('spdlog', version: '>=1.10', include_type: 'system').partial_dependency(
  compile_args: true,
  includes: true,
)

# The command has these two inside it, so that it starts on a machine that lacks them.
want_static = get_option('static_dependencies')
parsers = {}
sources_with_notices = []
foreach name, package : {'zstd': 'libzstd', 'simdjson': 'simdjson'}
  installed = dependency(package, include_type: 'system', required: false, allow_fallback: false)
  found = installed
  if installed.found() and want_static.allowed()
    folder = installed.get_variable(pkgconfig: 'libdir', default_value: '')
    archive = cpp.find_library(name, dirs: folder == '' ? [] : folder, static: true, required: false)
    headers = installed.partial_dependency(compile_args: true, includes: true)
    found = archive.found() ? declare_dependency(dependencies: [headers, archive]) : archive
  endif

  # Distributions seldom have a static simdjson, but the wheel of its Python binding has its source.
  if name == 'simdjson' and want_static.allowed() and not found.found()
    folder = meson.current_source_dir() / '.deps/simdjson/simdjson'
    if wheel
      find_wheel = 'import simdjson as wheel; print(*wheel.__path__)'
      folder = run_command(python, '-c', find_wheel, check: false).stdout().strip()
    endif
    if fs.is_file(folder / 'simdjson.cpp')
      sources_with_notices += folder / 'simdjson.cpp'
      found = declare_dependency(
        compile_args: '-isystem' + folder,
        link_with: static_library('simdjson', folder / 'simdjson.cpp', dependencies: threads),
      )
    endif
  endif

  if not found.found() and installed.found() and want_static.auto()
    warning('The command will need the shared', name, 'of this machine. To have it inside,',
            'run ./dev build, or pass -Dstatic_dependencies=enabled.')
    found = installed
  elif not found.found()
    found = subproject(name).get_variable(name + '_dep').as_system()
  endif
  parsers += {name: found}
endforeach
zstd = parsers['zstd']
simdjson = parsers['simdjson']

# GCC brings it as a static library, with a header in a folder that other compilers do not search.
backtrace_header = run_command(
  cpp.cmd_array(), '-print-file-name=include/backtrace.h', check: false,
).stdout().strip()
if backtrace_header.startswith('/')
  backtrace_folder = ['-idirafter' + fs.parent(backtrace_header)]
else
  backtrace_header = 'backtrace.h'
  backtrace_folder = []
endif
backtrace = cpp.find_library(
  'backtrace', has_headers: backtrace_header, static: true, required: get_option('backtrace'),
)
if backtrace.found()
  sources_with_notices += fs.is_absolute(backtrace_header) ? backtrace_header : []
  backtrace = declare_dependency(
    compile_args: ['-DMILLPOND_BACKTRACE_HEADER="backtrace.h"'] + backtrace_folder,
    dependencies: backtrace,
  )
endif

subdir('src')
if meson.is_subproject() or wheel
  subdir_done()
endif
subdir('bench')

# Debian's doctest has no pkg-config file, and finding it should not need CMake.
tests_wanted = get_option('tests')
if tests_wanted.allowed() and cpp.has_header('doctest/doctest.h')
  doctest = declare_dependency()
else
  doctest = dependency('doctest', include_type: 'system', required: tests_wanted)
endif
if doctest.found()
  subdir('docs/examples')
  subdir('test')
endif
