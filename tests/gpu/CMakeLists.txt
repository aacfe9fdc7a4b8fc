if(TARGET cuda_header)
  add_subdirectory(stand_in)
endif()
