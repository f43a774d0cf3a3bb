#compdef ballast
# Completes ballast in zsh. Commands, flags and choices come from the program's own --help.

local program=${words[1]/#\~/$HOME} flag=$words[CURRENT-1] takes

if ((CURRENT == 2)); then
  compadd -- --help --version $($program --help 2>/dev/null | sed -n 's/^  \([a-z][^ ]*\).*/\1/p')
  return
elif [[ $PREFIX == --*=* ]]; then
  flag=${PREFIX%%=*}
  compset -P 1 '*='
elif [[ $PREFIX == -* ]]; then
  compadd -- --help $($program $words[2] --help 2>/dev/null | sed -n 's/^  \(--[^ ]*\).*/\1/p')
  return
fi

takes=$($program $words[2] --help 2>/dev/null |
  awk -v flag="$flag" '/^  --/ && $1 == flag { print $2 }')
if [[ $takes == *\|* ]]; then compadd -- ${(s:|:)takes}; else _files; fi
