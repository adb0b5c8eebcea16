# The amalgamated source, linked statically.
project('simdjson', 'cpp', version: '3.0.1')

simdjson_library = static_library('simdjson', 'singleheader/simdjson.cpp')
simdjson_dep = declare_dependency(include_directories: 'singleheader', link_with: simdjson_library)
