ballast_library(ballast_placement
  SOURCES arrangement.cc exchanges.cc layer_planner.cc load_change.cc packing.cc placement.cc
          planner.cc search.cc sharing.cc)
