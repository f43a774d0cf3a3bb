target_sources(ballast_tests PRIVATE other_flags_test.cc)
