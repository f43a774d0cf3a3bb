target_sources(ballast_tests PRIVATE tokenizer_test.cc)
