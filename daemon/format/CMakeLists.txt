add_library(daemon_format STATIC
  array.c blob.c builder.c column.c dtype.c escape.c foreign.c format.c global.c hash_table.c
  keys.c literal.c npy.c npz.c numpy.c parser.c pickle.c pickle_start.c pickle_text.c safetensors.c
  torch.c tree.c value.c zip.c)
target_link_libraries(daemon_format PUBLIC proto PRIVATE PkgConfig::jansson PkgConfig::zlib)
