#!/bin/sh
# Print the path of an interpreter of the version in .python-version, or say how to get one and exit with 1.
# If PYTHON is set, it is the only candidate. Nothing is downloaded.
read -r version < "${0%/*}/../.python-version"

check='
import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]:
    sys.exit(1)
print(sys._base_executable)'

print_if_supported() {
  [ -n "$1" ] && "$1" -c "$check" "$version" 2>/dev/null && exit 0
}

if [ -n "${PYTHON:-}" ]; then
  print_if_supported "$PYTHON"
  echo "rlvisitor needs Python $version, which PYTHON=$PYTHON is not." >&2
else
  for name in "python$version" python3 python; do
    print_if_supported "$name"
  done
  print_if_supported "$(uv python find --system --no-python-downloads "$version" 2>/dev/null)"
  echo "rlvisitor needs Python $version, and none was found on PATH or by uv." >&2
fi
printf '%s\n' \
  "Install it in one of these ways, then run make again:" \
  "  uv python install $version" \
  "  pyenv install $version" \
  "  conda create --name rlvisitor python=$version && conda activate rlvisitor" \
  "  your system's package manager, or https://www.python.org/downloads/" \
  "To name an interpreter that is not on PATH: make run PYTHON=/path/to/python$version" >&2
exit 1
