# `make demo` and `make test` set up all that they need. `make help` lists the rest.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

.DEFAULT_GOAL := help
.PHONY: help demo test lint bench clean

help: ## list the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.ok: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# The package with one of its extras, such as $(VENV)/dev.ok.
$(VENV)/%.ok: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

# These add their own targets, and add to TEST_NEEDS what their tests must have.
-include sim/*.mk bitstreams/*.mk tests/*/*.mk

demo: $(VENV)/core.ok ## search real face features
	$(BIN)/facesieve demo

test: $(VENV)/dev.ok $(TEST_NEEDS) ## run every test; ARGS goes to pytest
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

lint: $(VENV)/dev.ok ## ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.ok ## time search against its peers; ARGS=--help lists the options
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m tests.bench.search $(ARGS)

clean: ## delete what was built
	rm -rf build dist
