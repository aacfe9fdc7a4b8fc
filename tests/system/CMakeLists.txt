add_library(test_steps STATIC ../support/steps.c)
target_link_libraries(test_steps PUBLIC test_support replayd)

foreach(name bad_input crowd limits restart starting windows writer)
  replayd_test(${name} LINK test_steps LABELS threads)
endforeach()
