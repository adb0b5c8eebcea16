private_includes = include_directories('.', '../include')

# A wheel has everything inside the Python package, and no symbolic links.
if wheel
  package_dir = python.get_install_dir(pure: false) / 'millpond'
  library_dir = package_dir / 'lib'
  command_dir = package_dir / 'bin'
  bin_to_lib = '../lib'
  library_version = {'soversion': meson.project_version().split('.')[0]}
else
  package_dir = get_option('libdir') / 'millpond/python/millpond'
  library_dir = get_option('libdir')
  command_dir = get_option('bindir')
  bin_to_lib = ''
  foreach part : command_dir.split('/')
    bin_to_lib += '../'
  endforeach
  bin_to_lib += library_dir
  library_version = {'version': meson.project_version()}
endif

internals = declare_dependency(
  include_directories: private_includes,
  dependencies: [cuda_headers, fmt_headers, threads, dl],
)

# With these flags every file would compile fmt's formatter, which takes a fifth of its time.
whole_fmt = ['-DFMT_HEADER_ONLY', '-DSPDLOG_FMT_EXTERNAL']
formatting = static_library(
  'formatting',
  'base/messages.cpp',
  'base/text.cpp',
  'output/output_file.cpp',
  dependencies: [internals, spdlog_headers],
  cpp_args: whole_fmt + '-fno-semantic-interposition',
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

# The tests link these objects directly, to reach what the shared library hides.
core = static_library(
  'millpond_core',
  'api/context.cpp',
  'api/defaults.cpp',
  'api/event.cpp',
  'api/host_pool.cpp',
  'api/lending.cpp',
  'api/named_regions.cpp',
  'api/options.cpp',
  'api/pool.cpp',
  'api/region.cpp',
  'api/stream.cpp',
  'api/stream_use.cpp',
  'backing/backing.cpp',
  'backing/direct.cpp',
  'backing/growth_plan.cpp',
  'backing/mempool.cpp',
  'backing/overflow.cpp',
  'backing/page_plan.cpp',
  'backing/page_table.cpp',
  'backing/segments.cpp',
  'backing/vmm.cpp',
  'backing/vmm_pause.cpp',
  'base/biased_lock.cpp',
  'base/error.cpp',
  'base/periodic.cpp',
  'base/process.cpp',
  'base/units.cpp',
  'buffers/context_memory.cpp',
  'buffers/device_box.cpp',
  'buffers/device_buffer.cpp',
  'buffers/device_bytes.cpp',
  'buffers/device_ptr.cpp',
  'buffers/fill.cpp',
  'buffers/first_write.cpp',
  'buffers/holding.cpp',
  'buffers/home.cpp',
  'buffers/kept_stream.cpp',
  'buffers/queue.cpp',
  'buffers/source.cpp',
  'buffers/view.cpp',
  'c/host_interface.cpp',
  'c/interface.cpp',
  'c/region_interface.cpp',
  'c/version.cpp',
  'cache/cache_directory.cpp',
  'cache/forsaken_blocks.cpp',
  'cache/inspector.cpp',
  'cache/live_blocks.cpp',
  'cache/paused_blocks.cpp',
  'cache/pending_blocks.cpp',
  'cache/scope.cpp',
  'cache/stream_cache.cpp',
  'driver/api.cpp',
  'driver/capture.cpp',
  'driver/context.cpp',
  'driver/context_use.cpp',
  'driver/device.cpp',
  'driver/errand.cpp',
  'driver/registrations.cpp',
  'driver/sanitizer.cpp',
  'driver/stream.cpp',
  'driver/virtual_memory.cpp',
  'host/default_host_pool.cpp',
  'host/host_arena.cpp',
  'host/host_blocks.cpp',
  'host/host_core.cpp',
  'host/host_pools.cpp',
  'host/host_releases.cpp',
  'host/host_segment.cpp',
  'host/host_uses.cpp',
  'host/machine_memory.cpp',
  'output/courier.cpp',
  'output/escapes.cpp',
  'output/file_claim.cpp',
  'output/host_log.cpp',
  'output/log_lines.cpp',
  'output/log_writer.cpp',
  'output/metrics.cpp',
  'output/monitor.cpp',
  'output/outputs.cpp',
  'output/trace_file.cpp',
  'output/trace_rows.cpp',
  'placement/buddy.cpp',
  'placement/extents.cpp',
  'placement/heap.cpp',
  'placement/range_set.cpp',
  'placement/slabs.cpp',
  'placement/window.cpp',
  'pool/allocations.cpp',
  'pool/device_binding.cpp',
  'pool/direct_slack.cpp',
  'pool/frees.cpp',
  'pool/frozen_caches.cpp',
  'pool/growable.cpp',
  'pool/loan.cpp',
  'pool/miss.cpp',
  'pool/observer.cpp',
  'pool/overflow.cpp',
  'pool/ownership.cpp',
  'pool/pause.cpp',
  'pool/pool_core.cpp',
  'pool/pools.cpp',
  'pool/region_core.cpp',
  'pool/region_entry.cpp',
  'pool/released_pools.cpp',
  'pool/remap.cpp',
  'pool/restore.cpp',
  'pool/saved_contents.cpp',
  'pool/trimmer.cpp',
  'preload/accounts.cpp',
  'preload/allocations.cpp',
  'preload/contexts.cpp',
  'preload/copies.cpp',
  'preload/driver_pools.cpp',
  'preload/gauge.cpp',
  'preload/host_memory.cpp',
  'preload/host_queries.cpp',
  'preload/ipc.cpp',
  'preload/queries.cpp',
  'preload/streams.cpp',
  'preload/summary.cpp',
  'preload/table.cpp',
  'python/bridge.cpp',
  'python/attribution.cpp',
  'python/host_bridge.cpp',
  'python/loans.cpp',
  'python/regions.cpp',
  'python/streamless.cpp',
  'sharing/answers.cpp',
  'sharing/asking.cpp',
  'sharing/borrowing.cpp',
  'sharing/directory.cpp',
  'sharing/endpoint.cpp',
  'sharing/lender.cpp',
  'sharing/message.cpp',
  'sharing/own_descriptor.cpp',
  'sharing/owner_link.cpp',
  'sharing/page_export.cpp',
  'stats/call_filter.cpp',
  'stats/failure.cpp',
  'stats/ledger.cpp',
  'stats/lines.cpp',
  'stats/native_stack.cpp',
  'stats/sampling.cpp',
  'stats/site_book.cpp',
  'stats/sites.cpp',
  'stats/snapshot.cpp',
  'stats/stats.cpp',
  'stats/tags.cpp',
  'store/address_map.cpp',
  'store/budget.cpp',
  'store/census.cpp',
  'store/collect.cpp',
  'store/forsaken.cpp',
  'store/idle.cpp',
  'store/layout.cpp',
  'store/lenders.cpp',
  'store/offers.cpp',
  'store/region_pages.cpp',
  'store/slack.cpp',
  'store/store.cpp',
  'store/store_lock.cpp',
  'store/tidy.cpp',
  'streams/attachment.cpp',
  'streams/caller.cpp',
  'streams/context_fence.cpp',
  'streams/registry.cpp',
  'streams/stream_group.cpp',
  'streams/thread_end.cpp',
  'streams/timeline.cpp',
  'streams/wait.cpp',
  dependencies: [internals, backtrace],
  link_whole: formatting,
  # Vectorising small structs makes wide loads of narrow stores, which stalls every hit.
  cpp_args: ['-fno-semantic-interposition', '-fno-tree-slp-vectorize'],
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
  kwargs: library_version,
  install: true,
  install_dir: library_dir,
)

# It needs the C library alone, and opens libmillpond beside it at the first hooked call.
preload = shared_library(
  'millpond_preload',
  'preload/entries.cpp',
  'preload/loaded_object.cpp',
  'preload/stand_ins.cpp',
  'preload/takeover.cpp',
  include_directories: private_includes,
  dependencies: [threads, dl],
  cpp_args: ['-fno-exceptions', '-fno-rtti'],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'preload/exports.map',
    '-Wl,-z,nodelete',
  ] + (wheel ? ['-Wl,-rpath,$ORIGIN'] : []),
  link_depends: 'preload/exports.map',
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN',
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: library_dir,
)

millpond_dep = declare_dependency(include_directories: '../include', link_with: library)
meson.override_dependency('millpond', millpond_dep)

# A program calls nothing in the preload, so the linker must be told to keep it.
preload_dep = declare_dependency(
  link_with: [preload, library],
  link_args: '-Wl,--push-state,--no-as-needed,@0@,--pop-state'.format(preload.full_path()),
)
meson.override_dependency('millpond-preload', preload_dep)

notices = meson.current_build_dir() / 'THIRD_PARTY_NOTICES.txt'
lacking = run_command(
  find_program('package/notices.py'), notices, meson.global_source_root() / 'subprojects',
  sources_with_notices,
  check: true,
).stdout().split()
if lacking.length() != 0
  warning('Found no licence file for', ', '.join(lacking) + '. Before you distribute this build,',
          'add the text to', notices)
endif
install_data(notices, install_dir: wheel ? package_dir : get_option('datadir') / 'doc/millpond')

if not wheel
  subdir('package')
endif
subdir('sim')
subdir('cli')

# A sanitizer's runtime would have to be preloaded into Python.
python_package = []
if has_python and get_option('b_sanitize') == 'none'
  subdir('python')
endif
