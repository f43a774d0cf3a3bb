ballast_library(ballast_script
  SOURCES arithmetic.cc builtins.cc commands.cc conditions.cc expansion.cc launch_flags.cc
          launch_script.cc launcher.cc parameters.cc parse_commands.cc parse_words.cc shell.cc
          state.cc unknowns.cc variables.cc
  PUBLIC ballast_files)
