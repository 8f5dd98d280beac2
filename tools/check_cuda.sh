#!/usr/bin/env bash
# Runs every CUDA test, then the CUDA benchmark, on a machine with a card. It installs nothing.
# The Python in $PYTHON needs the `test` extra, CuPy, and a CUDA build of PyTorch.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}

NONLIN_TEST_CARD=1 "$python" -m pytest tests/backends/gpu tests/exporting tests/net/test_gpu_layers.py -k cuda
tests=$?
"$python" -m benchmarks.cuda && exit $tests
