# Defines the target `cuda_header` if cuda.h can be found. The driver is loaded at run time, so that
# one file is all that GPU support needs; FindCUDAToolkit would insist on nvcc and the runtime.

set(REPLAYD_CUDA_INCLUDE_DIR "" CACHE PATH "The folder that holds cuda.h; empty: search for it")
option(REPLAYD_REQUIRE_CUDA "Fail if cuda.h is not found, rather than build without GPUs" OFF)

# Where NVIDIA's wheels for CUDA 13 and 12 would be, for the Python that the build is given.
function(cuda_wheel_folders result)
  find_program(Python_EXECUTABLE python3 NO_CACHE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path ERROR_QUIET)
  set(folders "")
  foreach(folder IN LISTS python_path)
    list(APPEND folders ${folder}/nvidia/cu13 ${folder}/nvidia/cuda_runtime)
  endforeach()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

if(REPLAYD_CUDA_INCLUDE_DIR)
  if(NOT EXISTS ${REPLAYD_CUDA_INCLUDE_DIR}/cuda.h)
    message(FATAL_ERROR "REPLAYD_CUDA_INCLUDE_DIR: ${REPLAYD_CUDA_INCLUDE_DIR} has no cuda.h")
  endif()
  set(cuda_include_dir ${REPLAYD_CUDA_INCLUDE_DIR})
else()
  # Not cached, so that a header installed later is found by the next configure.
  cuda_wheel_folders(wheel_folders)
  find_path(cuda_include_dir cuda.h NO_CACHE PATH_SUFFIXES include
            HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda /opt/cuda ${wheel_folders})
endif()

set(cuda_advice "Install the CUDA Toolkit, run `pip install nvidia-cuda-runtime`, "
                "or set REPLAYD_CUDA_INCLUDE_DIR.")
if(cuda_include_dir)
  message(STATUS "GPU support: on, with cuda.h from ${cuda_include_dir}")
  add_library(cuda_header INTERFACE)
  target_include_directories(cuda_header SYSTEM INTERFACE ${cuda_include_dir})
elseif(REPLAYD_REQUIRE_CUDA)
  message(FATAL_ERROR "REPLAYD_REQUIRE_CUDA is on, and cuda.h was not found. " ${cuda_advice})
else()
  message(STATUS "GPU support: OFF, as cuda.h was not found. " ${cuda_advice})
endif()
