# What an installation holds of Ballast's own. scripts/install and the conda package each supply
# the libraries.

# Not install(TARGETS): it pads the built programs' library path with an empty entry, which the
# loader takes for the working folder.
install(PROGRAMS $<TARGET_FILE:ballast> $<TARGET_FILE:ballast-trainer> DESTINATION bin)

install(FILES LICENSE DESTINATION share/ballast)
install(DIRECTORY proto DESTINATION share/ballast FILES_MATCHING PATTERN "*.proto")
install(DIRECTORY examples deploy/grafana DESTINATION share/ballast PATTERN __pycache__ EXCLUDE)
install(FILES deploy/prometheus/alerts.yml deploy/prometheus/prometheus.yml
  DESTINATION share/ballast/prometheus)
install(FILES packaging/completion/ballast.bash
  DESTINATION share/bash-completion/completions RENAME ballast)
install(FILES packaging/completion/ballast.zsh
  DESTINATION share/zsh/site-functions RENAME _ballast)
