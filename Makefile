PYTHON ?= python3
BIN := .venv/bin
# Changes to these need a new install, which also rebuilds the C helper.
INSTALL_INPUTS := pyproject.toml setup.py $(shell find torchdali -name '*.[ch]')
# One or two fast files from each layer.
QUICK_TESTS := tests/image/test_fusion.py tests/engine/test_stored_states.py

.PHONY: run quick test lint format docs

run: .venv/examples.installed
	$(BIN)/python examples/train.py $(if $(DATA),--data "$(DATA)")

quick: .venv/dev.installed
	$(BIN)/python -m pytest -q -x $(QUICK_TESTS)

test: .venv/dev.installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/dev.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/docs,lightning.installed
	$(BIN)/python -m sphinx -q -E -W docs build/docs

.venv/%.installed: $(INSTALL_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
