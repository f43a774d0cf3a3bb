# target_sources(ballast_tests PRIVATE ...)
