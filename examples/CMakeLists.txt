add_executable(example-actor actor.c)
target_link_libraries(example-actor PRIVATE replayd bench_recording)

add_executable(example-learner learner.c)
target_link_libraries(example-learner PRIVATE replayd)

add_executable(example-minimal-actor minimal_actor.c)
target_link_libraries(example-minimal-actor PRIVATE replayd)
