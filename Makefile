PYTHON ?= python3
BIN := .venv/bin

# Modules are compiled at their first import, and kept: compiling all of them takes over a minute.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint pytest gpu-check

setup: .venv/.ready

.venv/.ready: pyproject.toml scripts/install_spacy_model.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	$(BIN)/python scripts/install_spacy_model.py
	touch $@

demo: setup
	$(BIN)/aewc demo

test: setup
	$(MAKE) --jobs 2 lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

gpu-check: setup
	$(BIN)/python -m benchmarks.gpu_check
