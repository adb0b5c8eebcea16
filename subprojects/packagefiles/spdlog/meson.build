# Headers alone: millpond compiles what it uses into itself.
project('spdlog', 'cpp', version: '1.11.0')

spdlog_dep = declare_dependency(include_directories: 'include')
