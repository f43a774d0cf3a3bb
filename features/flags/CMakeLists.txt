target_sources(ballast_features PRIVATE
  layouts.cc model_spellings.cc other_args.cc other_flags.cc read_flags.cc router_spellings.cc
  training_spellings.cc)
