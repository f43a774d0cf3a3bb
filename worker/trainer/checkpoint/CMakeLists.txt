ballast_library(ballast_checkpointing
  SOURCES agreement.cc loader.cc restore.cc saver.cc snapshot.cc source.cc
  PUBLIC ballast_engine ballast_formats ballast_plan_layout)
