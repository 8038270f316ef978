# `make demo` and `make test` set up all that they need. `make help` lists the rest.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

.DEFAULT_GOAL := help
.PHONY: help demo test test-oldest lint bench clean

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

# The lowest release of each dependency that pyproject.toml allows, on the oldest Python.
OLDEST       := build/oldest
OLDEST_TESTS := standard formats evaluate/test_accuracy.py gallery/test_api.py gallery/test_files.py client \
                cli/test_commands.py cli/test_output.py service/test_api.py service/test_arrays.py photos/test_commands.py

$(OLDEST)/ok: pyproject.toml
	rm -rf $(OLDEST)
	PYENV_VERSION=3.10 python3.10 -m venv $(OLDEST) || micromamba create -qyp ./$(OLDEST) -c conda-forge python=3.10 pip
	$(OLDEST)/bin/python -m pip install -q --no-compile uv
	$(OLDEST)/bin/uv pip install -qp $(OLDEST) --resolution lowest-direct -e '.[parquet,photos,plot,serve]'
	$(OLDEST)/bin/uv pip install -qp $(OLDEST) hypothesis psutil pytest pytest-timeout pytest-xdist scikit-learn
	touch $@

test-oldest: $(OLDEST)/ok ## run the quick tests on Python 3.10 and the oldest libraries; needs python3.10 or micromamba
	$(OLDEST)/bin/pytest -n auto --dist loadgroup -k "not schemathesis" $(addprefix tests/,$(OLDEST_TESTS)) $(ARGS)

lint: $(VENV)/dev.ok ## ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.ok ## time search against its peers; ARGS=--help lists the options
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m tests.bench.search $(ARGS)

clean: ## delete what was built
	rm -rf build dist
