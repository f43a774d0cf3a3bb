target_sources(ballast_features PRIVATE other_flags.cc read_flags.cc)
