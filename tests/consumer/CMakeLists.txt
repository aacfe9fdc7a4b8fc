# A project that uses an installed replayd, as `./dev test-install` builds it.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

find_package(replayd 0.1 REQUIRED)

# The header must suit old standards and strict warnings, which it would be spared as a system one.
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(actor ../../examples/minimal_actor.c)
target_compile_options(actor PRIVATE -Wno-missing-field-initializers)
target_link_libraries(actor PRIVATE replayd::replayd)

add_executable(learner learner.cpp)
target_link_libraries(learner PRIVATE replayd::replayd)
