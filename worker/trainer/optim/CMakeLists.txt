ballast_library(ballast_optim
  SOURCES digest.cc migration.cc optimizer.cc schedule.cc
  PUBLIC ballast_model)
