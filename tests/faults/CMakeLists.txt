replayd_test(mixed_load LINK test_steps)
