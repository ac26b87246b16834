# Each target sets up .venv first. Choose the interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
OUT ?= runs/two_room
EDITABLE ?= --editable
INSTALL ?= $(BIN)/pip install --quiet --no-compile
BIN := $(VENV)/bin
# Modules are compiled when first imported. Without this, every process would do that again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-kernels lint

run: $(VENV)/installed
	$(BIN)/imwm run --task=two_room --out=$(OUT)

test: SELECT = -m "not slow"
test test-all: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist=loadfile --no-loadscope-reorder $(SELECT)

# Pallas's interpreter needs a newer JAX than the package supports, and so Python 3.12.
test-kernels: BIN = $(VENV)-kernels/bin
test-kernels:
	python3.12 -m venv $(VENV)-kernels
	$(INSTALL) absl-py filelock "flax>=0.12.13" "jax==0.12.2" pytest
	$(BIN)/python -m pytest -q tests/test_kernels.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) $(EDITABLE) ".[dev]"
	touch $@
