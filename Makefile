PYTHON ?= python3
BIN := .venv/bin

CALL_TESTS := tests/engine/test_repeated_calls.py tests/engine/test_bad_input.py
RUNTIME_TESTS := $(CALL_TESTS) tests/test_files.py tests/test_system.py \
	$(addprefix tests/backends/cpu/,test_memory.py test_processes.py test_threads.py)
NUMPY_TESTS := tests/test_files.py tests/test_system.py \
	$(addprefix tests/,approx backends/cpu engine expr formulas functions)
SLOW_UNDER_QEMU := eight_threads or temporary or never_seen or interleaved or bad_input
ON_NUMPY := -m pytest -p tests.support.numpy_only -m "not slow"

.PHONY: demo test test-slow test-fallbacks test-platforms docs bench

demo: .venv-demo/installed-demo
	.venv-demo/bin/python examples/demo.py

test: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -m slow

# The optional fast paths switched off: the native call cache, then PyTorch's private names.
test-fallbacks: .venv/installed-test
	NONLIN_CALL_CACHE=0 $(BIN)/pytest -m "not slow" $(CALL_TESTS) tests/interop/torch/test_repeated.py
	NONLIN_PRIVATE=0 $(BIN)/pytest -m "not slow" tests/interop/torch tests/torch

# Other interpreters, which install themselves on first use. See docs/platforms.md.
test-platforms:
	.ci/python/free-threaded $(ON_NUMPY) $(RUNTIME_TESTS)
	.ci/python/arm64 $(ON_NUMPY) $(RUNTIME_TESTS) -k "not ($(SLOW_UNDER_QEMU))"
	.ci/python/windows $(ON_NUMPY) $(NUMPY_TESTS)

docs: .venv/installed-test
	$(BIN)/mkdocs build

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

# DIR/installed-EXTRA records that the environment DIR holds the project and that extra.
.venv-demo/installed-demo .venv/installed-test .venv/installed-bench: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$(@F:installed-%=%)]"
	touch $@
