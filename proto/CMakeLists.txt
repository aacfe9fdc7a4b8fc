add_library(proto STATIC block.c chunk.c chunk_builder.c chunk_decode.c schema.c wire.c)
target_link_libraries(proto PUBLIC base PRIVATE PkgConfig::lz4 PkgConfig::xxhash)
