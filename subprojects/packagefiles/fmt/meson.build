# Headers alone: millpond compiles what it uses into itself.
project('fmt', 'cpp', version: '9.1.0')

fmt_dep = declare_dependency(include_directories: 'include')
