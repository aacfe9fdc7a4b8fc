add_library(base STATIC error.c text.c thread.c)
target_link_libraries(base PUBLIC Threads::Threads m)
