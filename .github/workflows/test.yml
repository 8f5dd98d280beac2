name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # PyTorch's CPU build, in place of some gigabytes of CUDA libraries.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Install compilers and software GPU drivers
        run: |
          sudo apt-get update
          xargs --arg-file=.ci/packages sudo apt-get install --yes --no-install-recommends
      - run: make test docs test-fallbacks

  # The tests on NumPy arrays and PyTorch tensors, on real machines of each kind.
  platform:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-2025, python: "3.13", torch: torch }
          - { os: macos-15, python: "3.13", torch: torch }
          - { os: ubuntu-24.04-arm, python: "3.12", torch: torch }
          - { os: ubuntu-24.04, python: "3.14t", torch: torch }
          - { os: ubuntu-24.04, python: "3.11", torch: torch==2.9.* }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: pip install . "${{ matrix.torch }}" --requirement .ci/python/requirements.txt
      - run: >-
          python -m pytest -p tests.support.numpy_only -m "not slow"
          tests/{test_files.py,test_system.py,approx,backends/cpu,engine,expr,formulas,functions}
          tests/{interop/torch,torch}
