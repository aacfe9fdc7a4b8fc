# What `cmake --install` gives. A wheel has its own layout, in client/python.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/replayd)

install(TARGETS replayd_server)
install(TARGETS replayd EXPORT replayd)
install(DIRECTORY include/replayd TYPE INCLUDE)

install(EXPORT replayd NAMESPACE replayd:: FILE replaydConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(replaydConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/replaydConfigVersion.cmake DESTINATION ${package_dir})

# Relative to the file itself, so that `cmake --install --prefix` and moved installs work.
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/replayd.pc.in replayd.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/replayd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY packaging/man/ TYPE MAN)
install(FILES LICENSE TYPE DOC)

# A unit needs an absolute path, and `cmake --install --prefix` gives that only as it runs.
set(unit ${PROJECT_BINARY_DIR}/replayd@.service)
install(CODE "
  set(prefix \"\${CMAKE_INSTALL_PREFIX}/\")
  cmake_path(ABSOLUTE_PATH prefix)
  cmake_path(APPEND prefix [[${CMAKE_INSTALL_BINDIR}]] OUTPUT_VARIABLE installed_bindir)
  configure_file([[${PROJECT_SOURCE_DIR}/packaging/replayd@.service.in]] [[${unit}]] @ONLY)")
install(FILES ${unit} DESTINATION lib/systemd/system)
