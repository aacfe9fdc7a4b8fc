add_library(proto STATIC block.c chunk.c chunk_builder.c chunk_decode.c lz4_wide.c pack.c row.c
                         sampling.c schema.c settings.c wire.c)
set_source_files_properties(pack.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
target_link_libraries(proto PUBLIC base PRIVATE PkgConfig::lz4 PkgConfig::xxhash)

include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h HAVE_XXH_DISPATCH)
if(HAVE_XXH_DISPATCH)
  target_compile_definitions(proto PRIVATE HAVE_XXH_DISPATCH)
endif()
