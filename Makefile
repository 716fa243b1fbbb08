PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
MARKS := not slow and not server

.PHONY: demo test test-all lint constraints clean

demo: $(VENV)/.installed
	@$(BIN)/langgraph-ctx replay --demo
	@echo
	@echo "Choose a budget for your own transcripts:  $(BIN)/langgraph-ctx replay FILE"
	@echo "See every request of this run:             $(BIN)/langgraph-ctx replay --demo --html demo.html"
	@echo "Diagnose a synthetic incident:             $(BIN)/langgraph-ctx incident --demo"

test: lint
	$(BIN)/pytest -q -n 2 -m "$(MARKS)" $(TESTS)

test-all: MARKS :=
test-all: test

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@ $(VENV)/.installed

# Pins what is installed now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude langgraph-ctx --exclude pip --exclude setuptools > constraints.txt

clean:
	rm -rf $(VENV) .cache .mypy_cache .ruff_cache .pytest_cache .import_linter_cache dist
