PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format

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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --disable-pip-version-check --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/run.stamp
