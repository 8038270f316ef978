# `make demo` and `make test` set up all that they need. `make help` lists the rest.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

.DEFAULT_GOAL := help
.PHONY: help demo test test-oldest test-arm lint bench recipes recipes-quick \
        iproute2 clean

help: ## list the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

# ---- Environments

# Without its python3-venv package, Debian or Ubuntu fails here and leaves a python that has no pip.
$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/core.ok: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# The package with one of its extras, such as $(VENV)/dev.ok.
$(VENV)/%.ok: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

# The release that the recipes were measured with. If pip is pointed at a CPU build of it, that is
# taken, and the extras then need no CUDA build of several GB.
$(VENV)/torch.ok: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile torch==2.13.0
	touch $@

$(VENV)/dev.ok $(VENV)/recipes.ok $(VENV)/bench.ok: | $(VENV)/torch.ok

# The card's simulations and bitstreams. These add to TEST_NEEDS what their tests must have.
-include sim/*.mk bitstreams/*.mk

demo: $(VENV)/core.ok ## search real face features
	$(BIN)/facesieve demo

# ---- Tests

# The Ray tests make a network namespace with iproute2's `ip`. Without it they skip.
iproute2: | tools
	@command -v ip >/dev/null || ! command -v apt-get >/dev/null || \
	    { $(APT_GET) update && $(APT_GET) install -y --no-install-recommends iproute2; }

build/models/test/model.json: tests/photos/models.py | $(VENV)/dev.ok
	rm -f $@
	$(BIN)/python -m tests.photos.models

TEST_NEEDS += iproute2 build/models/test/model.json

test: $(VENV)/dev.ok $(TEST_NEEDS) ## run every test; ARGS goes to pytest
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

# The lowest release of each dependency that pyproject.toml allows, on the oldest Python.
OLDEST       := build/oldest
OLDEST_TESTS := standard formats evaluate/test_accuracy.py gallery/test_api.py gallery/test_files.py client \
                cli/test_commands.py cli/test_output.py service/test_api.py service/test_json_body.py \
                service/test_photos.py photos/test_commands.py

$(OLDEST)/ok: pyproject.toml
	rm -rf $(OLDEST)
	PYENV_VERSION=3.10 python3.10 -m venv $(OLDEST) || micromamba create -qyp ./$(OLDEST) -c conda-forge python=3.10 pip
	$(OLDEST)/bin/python -m pip install -q --no-compile uv
	$(OLDEST)/bin/uv pip install -qp $(OLDEST) --resolution lowest-direct -e '.[pandas,parquet,photos,plot,serve]'
	$(OLDEST)/bin/uv pip install -qp $(OLDEST) 'numpy<2' hypothesis ml-dtypes psutil pytest pytest-timeout \
	    pytest-xdist scikit-learn
	touch $@

test-oldest: $(OLDEST)/ok ## run the quick tests on Python 3.10 and the oldest libraries; needs python3.10 or micromamba
	$(OLDEST)/bin/pytest -n auto --dist loadgroup -k "not schemathesis and not tensor" \
	    $(addprefix tests/,$(OLDEST_TESTS)) $(ARGS)

# The CPU engine's tests on an emulated Arm core: Debian's arm64 Python, unpacked under build/, and Arm wheels.
ARM     := $(CURDIR)/build/arm
ARM_APT := apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
           -o Dir::State=$(ARM)/apt -o Dir::State::status=/dev/null -o Dir::Cache=$(ARM)/apt
ARM_RUN := qemu-aarch64 -cpu neoverse-n1 -L $(ARM)/root $(ARM)/root/usr/bin/python3

$(ARM)/ok: | $(BIN)/python
	@command -v qemu-aarch64 >/dev/null || { echo "This needs Debian or Ubuntu, and: apt-get install qemu-user"; exit 1; }
	mkdir -p $(ARM)/apt/lists/partial $(ARM)/apt/archives/partial
	$(ARM_APT) update
	$(ARM_APT) install --yes --download-only --no-install-recommends python3 libstdc++6
	for package in $(ARM)/apt/archives/*.deb; do dpkg -x $$package $(ARM)/root; done
	test -e $(ARM)/root/lib || ln -s usr/lib $(ARM)/root/lib
	$(BIN)/python -m pip install -q --target $(ARM)/site --only-binary :all: \
	    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
	    --python-version $$($(ARM_RUN) -V | cut -d' ' -f2) numba hypothesis pytest pytest-timeout
	touch $@

# QEMU shows the host's /proc/cpuinfo, so Numba is told what the emulated core is. QEMU 7 aborts when a forked
# child starts a thread, so that one test is left out.
test-arm: $(ARM)/ok ## run the CPU engine's tests on an emulated Arm core
	PYTHONPATH=host:$(ARM)/site NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+dotprod EXPECTED_PATH=arm-dot \
	    $(ARM_RUN) -m pytest -q --timeout 0 tests/engines/cpu/test_search.py tests/sieve -k "not forked" $(ARGS)

lint: $(VENV)/dev.ok ## ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ---- Benchmarks and recipes

WHAT ?= search

# Every benchmark is a module in tests/bench. docs/benchmarks.md lists them.
bench: $(VENV)/bench.ok $(if $(filter photos service rep_yolo,$(WHAT)),$(VENV)/dev.ok build/models/test/model.json) ## time WHAT=search, or another benchmark; ARGS=--help lists its options
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m tests.bench.$(WHAT) $(ARGS)

recipes-quick: $(VENV)/dev.ok ## run a tiny version of each recipe, on drawn faces
	$(BIN)/pytest -v tests/recipes/test_quick.py

DATA ?= ../shared/data

recipes: $(VENV)/recipes.ok ## the recipes' accuracy over several seeds, best on a GPU; DATA holds the data sets
	$(BIN)/python -m tests.bench.recipes $(DATA) $(ARGS)

clean: ## delete what was built
	rm -rf build dist
