PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow docs bench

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

docs: .venv/installed-test
	$(BIN)/mkdocs build

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

# DIR/installed-EXTRA records that the environment DIR holds the project and that extra.
.venv-demo/installed-demo .venv/installed-test .venv/installed-bench: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$(@F:installed-%=%)]"
	touch $@
