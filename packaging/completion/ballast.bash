# shellcheck shell=bash
# Completes ballast in bash. Commands, flags and choices come from the program's own --help.

_ballast() {
  local program=${1/#\~/$HOME} word=$2 previous=$3 command=${COMP_WORDS[1]} words='' takes
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][^ ]*\).*/\1/p')"
  elif [[ $word == -* ]]; then
    words="--help $("$program" "$command" --help 2>/dev/null | sed -n 's/^  \(--[^ ]*\).*/\1/p')"
  else
    # Bash makes three words of --flag=value.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    takes=$("$program" "$command" --help 2>/dev/null |
      awk -v flag="$previous" '/^  --/ && $1 == flag { print $2 }')
    [[ $takes != *\|* ]] || words=${takes//|/ }
  fi
  # With no match, bash offers file names.
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _ballast ballast
