# What the scripts beside this file share. They need .venv, which `run` sets up.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

unpack_debian() { "$here/../.venv/bin/python" "$here/unpack_debian.py" "$@"; }

# Prints the words that start a program with the libraries and the C library that are under a folder.
with_libraries_of() {
  local loader libraries=$1/usr/lib/x86_64-linux-gnu
  loader=$(find "$1/" -type f -name ld-linux-x86-64.so.2)
  echo "'$loader' --library-path '$(dirname "$loader"):$libraries:$libraries/intel-opencl'"
}
