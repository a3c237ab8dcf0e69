#!/usr/bin/env bash
# Installs a wheel from dist/ for another platform's Python, and tests it in an emulator.
#
# usage: tools/test_emulated.sh (aarch64 | windows) [PYTEST ARGUMENT ...]
# CONTRIBUTING.md lists the programs that it needs.
set -euo pipefail
cd "$(dirname "$0")/.."
# Not in the checkout: Wine makes a link to /, which setuptools would follow to look for packages.
home="${XDG_CACHE_HOME:-$HOME/.cache}/torchdali/emulated/$1"

case "$1" in
  aarch64)
    subdir=linux-aarch64 target=aarch64-manylinux_2_28 wheel=(dist/*aarch64.whl)
    site="$home/lib/python3.11/site-packages"
    # Tests start `sys.executable`, so that has to be a program that this machine can run.
    python=("$home/bin/emulated")
    ;;
  windows)
    subdir=win-64 target=x86_64-pc-windows-msvc wheel=(dist/*win_amd64.whl)
    site="$home/Lib/site-packages"
    python=(wine "$home/python.exe")
    # Microsoft's C library comes with that Python. Wine's own lacks functions that NumPy calls.
    export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
    # Wine cannot answer what OpenMP asks about the processors.
    export WINEPREFIX="$home-wine" WINEDEBUG=-all KMP_AFFINITY=disabled
    ;;
  *) echo "the platform must be aarch64 or windows, but is $1" >&2 && exit 2 ;;
esac

test -d "$home" ||
  micromamba create -q -y -c conda-forge --platform "$subdir" -p "$home" python=3.11
if [ "$1" = windows ]; then
  wine winecfg -v win10
else
  printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "${0%%/*}/python" "$@"\n' \
    >"$python"
  chmod +x "$python"
fi
# Unlike pip, uv chooses dependencies for another platform. Later torch for Arm brings all of CUDA.
"${UV:-uv}" pip install -q --python-version 3.11 --python-platform "$target" --target "$site" \
  --reinstall-package torchdali "${wheel[-1]}" torch==2.9.1 \
  crc32c fsspec lmdb protobuf psutil pytest pytest-timeout scikit-learn scipy tfrecord

shift
# All that the C helper does, beside Pillow, torchvision, SciPy and NumPy.
[ $# -gt 0 ] || set -- tests/test_platforms.py tests/kernels/test_host_kernels.py \
  tests/capture/test_pillow_steps.py tests/transforms/test_transform_{results,levels}.py \
  tests/image/test_jpeg_on_host.py \
  tests/data/containers/test_container_checksums.py::test_with_and_without_the_processors_instruction
unset PYTHONPATH
# -P keeps the checkout's own package from being imported.
"${python[@]}" -P -m pytest -q -p no:cacheprovider --no-compiler --timeout=1800 "$@"
"${python[@]}" -P tests/support/readme.py
