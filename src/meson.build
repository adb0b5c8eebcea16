private_includes = include_directories('.', '../include')

version_define = '-DMILLPOND_VERSION="@0@"'.format(meson.project_version())

internals = declare_dependency(
  include_directories: private_includes,
  compile_args: ['-DFMT_HEADER_ONLY', '-DSPDLOG_FMT_EXTERNAL'],
  dependencies: [cuda_headers, fmt_headers, threads, dl],
)

# The tests link these objects directly, to reach what the shared library hides.
core = static_library(
  'millpond_core',
  'backing/backing.cpp',
  'backing/direct.cpp',
  'backing/growth_plan.cpp',
  'backing/mempool.cpp',
  'backing/page_plan.cpp',
  'backing/segments.cpp',
  'backing/vmm.cpp',
  'base/biased_lock.cpp',
  'base/error.cpp',
  'base/messages.cpp',
  'base/process.cpp',
  'base/text.cpp',
  'base/units.cpp',
  'buffers/context_memory.cpp',
  'buffers/device_box.cpp',
  'buffers/device_buffer.cpp',
  'buffers/device_ptr.cpp',
  'buffers/fill.cpp',
  'buffers/holding.cpp',
  'buffers/queue.cpp',
  'c/interface.cpp',
  'driver/api.cpp',
  'driver/barrier.cpp',
  'driver/capture.cpp',
  'driver/context.cpp',
  'driver/device.cpp',
  'driver/stream.cpp',
  'driver/virtual_memory.cpp',
  'placement/buddy.cpp',
  'placement/extents.cpp',
  'placement/heap.cpp',
  'placement/range_set.cpp',
  'placement/slabs.cpp',
  'placement/window.cpp',
  'pool/allocate.cpp',
  'pool/attachment.cpp',
  'pool/cache_directory.cpp',
  'pool/caller.cpp',
  'pool/census.cpp',
  'pool/context.cpp',
  'pool/deallocate.cpp',
  'pool/defaults.cpp',
  'pool/foreign.cpp',
  'pool/growth.cpp',
  'pool/holding.cpp',
  'pool/miss.cpp',
  'pool/observe.cpp',
  'pool/offers.cpp',
  'pool/options.cpp',
  'pool/pin.cpp',
  'pool/pool.cpp',
  'pool/pool_core.cpp',
  'pool/pools.cpp',
  'pool/store.cpp',
  'pool/stream.cpp',
  'pool/stream_cache.cpp',
  'pool/timeline.cpp',
  'pool/timelines.cpp',
  'pool/wait.cpp',
  'preload/allocations.cpp',
  'preload/contexts.cpp',
  'preload/driver_pools.cpp',
  'preload/queries.cpp',
  'preload/streams.cpp',
  'preload/summary.cpp',
  'preload/table.cpp',
  'stats/failure.cpp',
  'stats/ledger.cpp',
  'stats/log_lines.cpp',
  'stats/log_writer.cpp',
  'stats/metrics.cpp',
  'stats/monitor.cpp',
  'stats/output_file.cpp',
  'stats/outputs.cpp',
  'stats/snapshot.cpp',
  'stats/stats.cpp',
  'stats/tags.cpp',
  'stats/trace_file.cpp',
  dependencies: [internals, spdlog_headers],
  # Vectorising small structs makes wide loads of narrow stores, which stalls every hit.
  cpp_args: ['-fno-semantic-interposition', '-fno-tree-slp-vectorize', version_define],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

exports = configure_file(
  input: 'exports.map.in',
  output: 'exports.map',
  configuration: {'VERSION': meson.project_version()},
)

library = shared_library(
  'millpond',
  link_whole: core,
  dependencies: [threads, dl],
  link_args: [
    '-Wl,--version-script=' + meson.current_build_dir() / 'exports.map',
    # Graphs and the fork handler keep pointers to our code, so dlclose must not unmap it.
    '-Wl,-z,nodelete',
  ],
  link_depends: exports,
  version: meson.project_version(),
  install: true,
)

# It needs the C library alone, and opens libmillpond beside it at the first hooked call.
preload = shared_module(
  'millpond_preload',
  'preload/shim.cpp',
  include_directories: private_includes,
  dependencies: [threads, dl],
  cpp_args: ['-fno-exceptions', '-fno-rtti', version_define],
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete'],
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN',
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none'],
  install: true,
)

millpond_dep = declare_dependency(include_directories: '../include', link_with: library)
meson.override_dependency('millpond', millpond_dep)

# Everything finds the rest by a relative path, so the installed tree can be moved.
to_prefix = ''
foreach part : get_option('libdir').split('/')
  to_prefix += '../'
endforeach
bin_to_lib = ''
foreach part : get_option('bindir').split('/')
  bin_to_lib += '../'
endforeach
bin_to_lib += get_option('libdir')
package_values = {
  'VERSION': meson.project_version(),
  'LIB_TO_INCLUDE': to_prefix + get_option('includedir'),
}
foreach name, folder : {
  'millpond.pc': 'pkgconfig',
  'millpond-config.cmake': 'cmake/millpond',
  'millpond-config-version.cmake': 'cmake/millpond',
}
  configure_file(
    input: 'package' / name + '.in',
    output: name,
    configuration: package_values,
    format: 'cmake@',
    install_dir: get_option('libdir') / folder,
  )
endforeach
install_subdir('../include/millpond', install_dir: get_option('includedir'))

subdir('sim')
subdir('cli')
