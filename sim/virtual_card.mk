# Real XRT and PYNQ with no card. bitstreams/vitis.mk runs them on Vitis's hardware emulation too.
XRT          := build/xrt
PYNQ_VENV    := build/pynq
XRT_FLAGS     = -std=c++17 -shared -fPIC -fvisibility=hidden -pthread -isystem $(XRT)/source \
                -isystem $(XRT)/usr/include -isystem $(XRT)/usr/include/xrt
VIRTUAL_CARD := $(XRT)/libxocl.so $(XRT)/python/pyxrt.so
# BUILD on the command line chooses the virtual card's bitstream.
VIRTUAL_XCLBIN = build/$(if $(filter command line,$(origin BUILD)),$(BUILD),u280-int8)/virtual/facesieve.xclbin

$(XRT)/version.json: sim/virtual_card/unpack_xrt.sh | tools
	$< $(XRT)

# No package has pyxrt, so it is compiled from XRT's source.
$(XRT)/python/pyxrt.so: $(XRT)/version.json | $(BIN)/python
	$(BIN)/python -m pip install -q --upgrade --target $(XRT)/pybind11 'pybind11>=2.12,<4'
	mkdir -p $(@D)
	$(CXX) $(XRT_FLAGS) -O1 -w $$(PYTHONPATH=$(XRT)/pybind11 $(BIN)/python -m pybind11 --includes) \
	  $(XRT)/source/pyxrt.cpp -L$(XRT)/lib -lxrt_coreutil -l:libuuid.so.1 -o $@

$(XRT)/libxocl.so: $(wildcard sim/virtual_card/*.?pp) $(XRT)/version.json
	$(CXX) $(XRT_FLAGS) -O2 -Wall -Wextra $(filter %.cpp,$^) -l:libuuid.so.1 -o $@

build/%/virtual/facesieve.xclbin: build/%/build.json build/%/libcard.so sim/virtual_card/xclbin.py
	mkdir -p $(@D)
	$(BIN)/python -m sim.virtual_card.xclbin $(wordlist 1,2,$^) $@

# PYNQ needs numpy 1, so it has an environment of its own. It installs a `tests` that would hide ours.
$(PYNQ_VENV)/pynq.ok: pyproject.toml
	$(PYTHON) -m venv $(PYNQ_VENV)
	$(PYNQ_VENV)/bin/python -m pip install -q -e '.[pynq]' pytest pytest-timeout hypothesis
	rm -rf $(PYNQ_VENV)/lib/*/site-packages/tests
	touch $@

# RUN finds the project's own python and facesieve first.
RUN_VENV = $(if $(filter pynq,$(DRIVER)),$(PYNQ_VENV),$(VENV))
RUN_OK   = $(if $(filter pynq,$(DRIVER)),$(PYNQ_VENV)/pynq.ok,$(VENV)/sim.ok)
RUN_PATH = PATH="$(abspath $(RUN_VENV))/bin:$$PATH"
CHECK    = facesieve bench --engine card --driver $(or $(DRIVER),xrt)
DEMO     = $(if $(filter pynq,$(DRIVER)),$(CHECK) --rows 10000,facesieve demo --engine card)

.PHONY: virtual-card
virtual-card: $(RUN_OK) $(VIRTUAL_CARD) $(VIRTUAL_XCLBIN) ## run the demo, or RUN="python app.py", through XRT on a virtual card
	$(RUN_PATH) python -m sim.virtual_card --cards $(or $(CARDS),1) --fault $(or $(FAULT),none) \
	  $(VIRTUAL_XCLBIN) $(or $(RUN),$(DEMO))

TEST_NEEDS += $(VIRTUAL_CARD) $(PYNQ_VENV)/pynq.ok build/small/virtual/facesieve.xclbin \
              build/u280-int8/virtual/facesieve.xclbin
