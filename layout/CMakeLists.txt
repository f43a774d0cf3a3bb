ballast_library(ballast_layout
  SOURCES data_split.cc pipeline.cc state_layout.cc tensors.cc
  PUBLIC absl::statusor
  PRIVATE absl::strings)
