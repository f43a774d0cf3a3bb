ballast_library(ballast_placement SOURCES placement.cc planner.cc sharing.cc)
