# A project that uses an installed replayd, as `./dev test-install` builds it.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

find_package(replayd 0.1 REQUIRED)
add_executable(actor ../../examples/minimal_actor.c)
target_link_libraries(actor PRIVATE replayd::replayd)
