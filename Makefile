PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: run test test-slow reproduce lint docs bench gpu-check lock

run: .venv/.installed
	$(BIN)/jaxinv run bootstrapping

test: .venv/.installed-gymnax
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-gymnax
	$(PYTEST) -m slow

reproduce: .venv/.installed-gymnax
	$(PYTEST) tests/reproduction

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed-docs
	$(BIN)/mkdocs build

bench: .venv/.installed-bench
	$(BIN)/python -m pip install --quiet --no-deps mdpax or-gym statsforecast stockpyl
	$(BIN)/python -m pip install --quiet --upgrade --target .venv/numpy1 'numpy<2' scipy matplotlib  # for stockpyl's lines
	$(BIN)/python -m bench $(GROUPS)

gpu-check: .venv/h100/.installed
	JAX_PLATFORMS=cpu PYTHONPATH=.venv/h100 $(BIN)/python -m bench.gpu $(OPTIONS)

# The compiler alone, without the gigabytes of libraries that only a card could use.
.venv/h100/.installed: .venv/.installed
	rm -rf .venv/h100
	version=$$($(BIN)/python -c 'import jax; print(jax.__version__)'); \
	$(BIN)/python -m pip install --quiet --no-deps --target .venv/h100 jax-cuda13-plugin==$$version \
		jax-cuda13-pjrt==$$version nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-nvjitlink nvidia-nvvm
	touch $@

# Needs uv. The peers of the benchmarks are left unpinned, so that they are met at their newest.
lock:
	uv pip compile pyproject.toml --universal --python-version 3.11 --extra test --extra lint --extra docs \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# Without dependencies, since gymnax would hold JAX and Gymnasium below the versions under test.
.venv/.installed-gymnax: .venv/.installed-test
	$(BIN)/python -m pip install --quiet --no-deps 'flax<=0.12.13' gymnax==1.1.0
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
