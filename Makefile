PYTHON ?= python3
BIN := .venv/bin
NOTEBOOKS ?= $(wildcard notebooks/*.ipynb)

.PHONY: demo test lint format notebooks

demo: .venv/run.stamp
	$(BIN)/jaxeb intervals --example bichsel --plot bichsel.png

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

notebooks: .venv/notebooks.stamp
	$(BIN)/python notebooks/run.py $(NOTEBOOKS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --disable-pip-version-check --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/run.stamp

.venv/notebooks.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --disable-pip-version-check --editable '.[notebooks]'
	touch $@ .venv/run.stamp
