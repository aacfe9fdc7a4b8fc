# Episodes from .npz files. The example actor reads them with this too.
add_library(bench_recording STATIC episode_files.c npy_elements.c npy_header.c npz.c recording.c
                                   recording_load.c)
target_link_libraries(bench_recording PUBLIC base replayd PRIVATE PkgConfig::zip)

add_library(bench_run STATIC baseline.c checker.c kernel_figures.c memory_watch.c options.c
                             private_server.c progress.c readback.c report.c run.c run_insert.c
                             run_sample.c scratch.c)
target_link_libraries(bench_run PUBLIC bench_recording PRIVATE ${CMAKE_DL_LIBS})

add_executable(replayd-bench main.c)
target_link_libraries(replayd-bench PRIVATE bench_run)
add_dependencies(replayd-bench replayd_server)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(replayd-bench PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS replayd-bench)

if(REPLAYD_TESTS)
  add_executable(sampling-speed sampling_speed.c)
  target_link_libraries(sampling-speed PRIVATE bench_run)
  add_dependencies(sampling-speed replayd_server)
endif()
