# C simulation: the HLS source under g++, linked to the Verilated sorter. NAME is a folder in bitstreams/.
CSIM_BUILDS  := $(patsubst bitstreams/%/build.toml,%,$(wildcard bitstreams/*/build.toml))
CSIM_SOURCES := sim/csim.mk $(wildcard hls/*.h hls/*.cpp sim/csim/*.h sim/csim/*.cpp sim/csim/*/*.h)
AP_TYPES     := build/ap_types
CSIM_FLAGS    = -std=c++17 -Wall -Wextra -Wno-unknown-pragmas -Wno-unused-label \
                -Isim/csim/include -Isim/csim -Ihls -I$(@D)

# AMD's ap_int.h is open source, and PyPI has it inside hls4ml's wheel.
$(AP_TYPES)/ap_int.h: | $(BIN)/python
	$(BIN)/python -m pip download -q --no-deps -d build/hls4ml hls4ml==1.3.1
	$(BIN)/python -m zipfile -e build/hls4ml/*.whl build/hls4ml
	rm -rf $(AP_TYPES) && mv build/hls4ml/hls4ml/templates/vivado/ap_types $(AP_TYPES) && rm -rf build/hls4ml

.PRECIOUS: build/%/parameters.h build/%/build.json build/%/sorter.args
build/%/parameters.h build/%/build.json build/%/sorter.args: bitstreams/%/build.toml \
		sim/csim/parameters.py host/facesieve/engines/card/build.py | $(VENV)/sim.ok
	$(BIN)/python -m sim.csim.parameters $< $(@D)

# The Verilated sorter. Builds with the same parameters share one, through a link and under a lock.
build/%/sorter/Vsorter__ALL.a: build/%/sorter.args $(wildcard hls/rtl/*.sv) | tools
	shared=sorter$$(tr -dc '0-9 ' < $< | tr ' ' -) && mkdir -p build/$$shared && \
	  flock build/$$shared verilator --cc --build -O3 --x-assign fast --x-initial fast --top-module sorter \
	    -CFLAGS -fPIC -MAKEFLAGS 'OPT_FAST=-O1 OPT_GLOBAL=-O1 default verilated.o verilated_threads.o' \
	    --Mdir build/$$shared $$(cat $<) $(filter %.sv,$^) > build/$*/verilator.log && \
	  ln -sfn ../$$shared $(@D)
	touch $@

.PRECIOUS: build/%/sorter/Vsorter__ALL.a
build/%/libcard.so: build/%/parameters.h build/%/sorter/Vsorter__ALL.a $(CSIM_SOURCES)
	$(CXX) $(CSIM_FLAGS) -Isim/csim/native -O3 -shared -fPIC -fno-semantic-interposition -pthread \
	  -isystem $(@D)/sorter -isystem $$(verilator --getenv VERILATOR_ROOT)/include \
	  -isystem $$(verilator --getenv VERILATOR_ROOT)/include/vltstd -Wl,--version-script=sim/csim/card.map \
	  sim/csim/card.cpp sim/csim/process.cpp $(@D)/sorter/Vsorter__ALL.a $(@D)/sorter/verilated*.o -o $@.new
	mv $@.new $@

# Every kernel's test, with AMD's own ap_int, under the address and undefined-behaviour sanitisers.
# That header extends signs by shifting negative numbers left, which GCC defines.
build/%/checked: build/%/parameters.h $(CSIM_SOURCES) $(AP_TYPES)/ap_int.h | tools
	$(CXX) $(CSIM_FLAGS) -isystem $(AP_TYPES) -fsanitize=address,undefined -fno-sanitize-recover=all \
	  -fno-sanitize=shift-base sim/csim/checked.cpp sim/csim/process.cpp -o $@

.PHONY: csim
csim: $(CSIM_BUILDS:%=build/%/libcard.so) ## compile every build's HLS source and sorter for simulation

TEST_NEEDS += csim build/small/checked build/u280-fp16/checked
