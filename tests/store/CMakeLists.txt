# What the server does with stores and machines that are not as it left them.
add_library(test_store_files STATIC files.c)
target_link_libraries(test_store_files PUBLIC test_steps server_store)

replayd_test(damage LINK test_store_files LABELS threads)
replayd_test(foreign_store LINK test_store_files PkgConfig::lmdb)
replayd_test(memory_limit LINK test_store_files)
replayd_test(snapshot LINK test_store_files)
