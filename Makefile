PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint format bench env

demo: .venv/has-core
	$(BIN)/deltasync demo

test: .venv/has-all
	$(BIN)/pytest --numprocesses 3 --dist loadfile --quiet --durations 10

lint: .venv/has-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/has-all
	$(BIN)/ruff format .

bench: .venv/has-all
	$(BIN)/python -m benchmarks.core

env:
	@bash compose/write-env.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "deltasync needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/has-all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[all,test,lint]'
	@touch $@ .venv/has-core
