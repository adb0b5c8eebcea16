# The decompressor alone, linked statically.
project('zstd', 'c', version: '1.5.5')

zstd_library = static_library(
  'zstd',
  'lib/common/debug.c',
  'lib/common/entropy_common.c',
  'lib/common/error_private.c',
  'lib/common/fse_decompress.c',
  'lib/common/xxhash.c',
  'lib/common/zstd_common.c',
  'lib/decompress/huf_decompress.c',
  'lib/decompress/zstd_ddict.c',
  'lib/decompress/zstd_decompress.c',
  'lib/decompress/zstd_decompress_block.c',
  c_args: '-DZSTD_DISABLE_ASM',
)

zstd_dep = declare_dependency(include_directories: 'lib', link_with: zstd_library)
