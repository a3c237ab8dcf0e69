PYTHON ?= python3
BIN := .venv/bin
# Python compiles a module when it is first imported, and the tests' many processes reuse that.
unexport PYTHONDONTWRITEBYTECODE
# Changes to these need a new install, which also rebuilds the C helper.
INSTALL_INPUTS := pyproject.toml setup.py $(shell find torchdali -name '*.[ch]')
# A cross-section of the layers. The contract tests call every operator.
QUICK_TESTS := tests/test_layout.py tests/graph tests/engine tests/ops/test_contracts.py \
	tests/data/files tests/data/containers tests/image/test_decoders.py tests/image/test_fusion.py \
	tests/loader/test_loader_fused.py tests/transforms/test_transform_inputs.py
PLATFORMS := manylinux2014_x86_64 manylinux2014_aarch64 macosx_11_0_arm64 win_amd64

.PHONY: run quick test test-jax test-tensorflow test-killed-job test-benchmarks lint format docs
.PHONY: test-numba wheels test-aarch64 test-windows test-generations

run: .venv/examples.installed
	$(BIN)/python examples/train.py $(if $(DATA),--data "$(DATA)")

quick: .venv/dev.installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(QUICK_TESTS)

test: .venv/dev.installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal --require-packages \
		-m "not benchmarks"

test-benchmarks: .venv/dev.installed
	$(BIN)/python -m pytest -q --require-packages -m benchmarks

test-jax: .venv/dev,clu.installed
	$(BIN)/python -m pytest -q --require-packages tests/plugins/test_jax.py tests/plugins/test_clu.py

test-numba: .venv/dev,numba.installed
	$(BIN)/python -m pytest -q --require-packages tests/plugins/test_numba.py

# DALI's plug-in, which the tests compare with, is built against the installed TensorFlow.
test-tensorflow: .venv/dev,tensorflow.installed
	$(BIN)/python -m pip install -q --no-build-isolation nvidia-dali-tf-plugin-cuda130==2.4.0
	$(BIN)/python -m pytest -q --require-packages tests/plugins/test_tensorflow.py

test-killed-job: .venv/dev.installed
	$(BIN)/python -m pytest -q tests/loader/killed_job.py

# The oldest Python and the lowest version of each dependency that pyproject.toml allows.
LOWEST := .venv-lowest
LOWEST_PYTHON ?= python$(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
# These need a newer Python, have targets of their own, or are for work on torchdali itself.
NOT_LOWEST := video jax clu numba tensorflow dev docs examples test
EXTRAS = $(shell sed -n '/^\[project.optional/,/^$$/s/^\([a-z0-9]*\) = .*/\1/p' pyproject.toml)

.PHONY: test-lowest
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest -q $(or $(TESTS),-n auto --maxprocesses 4)

$(LOWEST)/installed: $(INSTALL_INPUTS)
	test -x $(LOWEST)/bin/python || $(LOWEST_PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q uv
	$(LOWEST)/bin/python -m uv pip compile --resolution lowest-direct --no-annotate --no-header \
		$(addprefix --extra=,$(filter-out $(NOT_LOWEST),$(EXTRAS))) pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m uv pip install -q -r $(LOWEST)/pins.txt -e ".[test]"
	touch $@

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/dev.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Each is built from a fresh source archive, so that it gets nothing of another platform's build.
wheels: $(PLATFORMS:%=wheel-%)

wheel-%: .venv/wheels.installed
	TORCHDALI_PLATFORM=$* $(BIN)/python -m build --no-isolation

test-aarch64: wheel-manylinux2014_aarch64
	UV=$(BIN)/uv tools/test_emulated.sh aarch64 $(TESTS)

test-windows: wheel-win_amd64
	UV=$(BIN)/uv tools/test_emulated.sh windows $(TESTS)

test-generations: .venv/dev.installed
	$(BIN)/python -m pytest -q --generations $(or $(TESTS),-n auto --maxprocesses 4)

docs: .venv/docs,lightning.installed
	$(BIN)/python -m sphinx -q -E -W docs build/docs

# Building wheels needs neither torch nor a compiler.
.venv/wheels.installed:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q build "setuptools>=77" "ziglang>=0.17,<0.18" uv
	touch $@

.venv/%.installed: $(INSTALL_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --no-compile -e ".[$*]"
	touch $@
