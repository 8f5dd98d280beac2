#!/usr/bin/env bash
# Tests and times the CUDA kernels, from a bare checkout. It installs nothing and uses no network.
#
#   tools/check_cuda.sh [--stand-in] [pytest's options]
#
# --stand-in runs the kernels on the host, for a machine without a card. PYTHON names the
# interpreter, and OUT the folder for the results, which is build/cuda by default.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-build/cuda}
export PYTHONPATH=$PWD/src${PYTHONPATH:+:$PYTHONPATH}

# Prints the wheel of each MODULE or MODULE=WHEEL that cannot be imported.
lacking() {
    "$python" - "$@" <<'END'
import importlib, sys
for module, _, wheel in (need.partition("=") for need in sys.argv[1:]):
    try:
        importlib.import_module(module)
    except ImportError as error:
        print(f"  {wheel or module} ({error})")
END
}

wheels=$(lacking numpy llvmlite array_api_compat=array-api-compat torch cupy=cupy-cuda13x \
    cuda.core=cuda-core pytest xdist=pytest-xdist pytest_timeout=pytest-timeout \
    cloudpickle ml_dtypes mpmath rich scipy) || exit
if [ -n "$wheels" ]; then
    printf '%s lacks these wheels. Install them, or unpack them on PYTHONPATH:\n%s\n' "$python" "$wheels"
    exit 2
fi

tests=(tests/backends/gpu)
wheels=$(lacking charset_normalizer=charset-normalizer polars pydantic python_calamine=python-calamine \
    safetensors sklearn=scikit-learn threadpoolctl tomli_w=tomli-w)
if [ -z "$wheels" ]; then
    tests+=(tests/net/test_gpu_layers.py)
else
    printf 'Networks on a card are not tested, for lack of these wheels:\n%s\n' "$wheels"
fi

if [ "${1:-}" = --stand-in ]; then
    shift
    card=stand-in chosen=(-k "card_torch or test_driver" -m "not slow") options=(--stand-in)
elif "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    card=1 chosen=(-k card) options=()
else
    echo "PyTorch finds no CUDA card. --stand-in runs the kernels on the host instead."
    exit 2
fi

mkdir -p "$out"
: > "$out/results.jsonl"
# The two limits keep the whole within ten minutes. Each figure is saved as soon as it is measured.
NONLIN_TEST_CARD=$card timeout 280 "$python" -m pytest "${tests[@]}" "${chosen[@]}" -q \
    --numprocesses=auto --maxprocesses=8 --junitxml="$out/tests.xml" "$@" 2>&1 | tee "$out/tests.log"
tested=$?
NONLIN_RESULTS=$out/results.jsonl timeout 280 "$python" -m benchmarks.cuda "${options[@]}" 2>&1 \
    | tee "$out/benchmark.log"
timed=$?
echo "Exit status of the tests: $tested; of the benchmark: $timed (124 is the time limit). See $out."
[ $tested = 0 ] && [ $timed = 0 ]
