# The targets that need Vitis. Each hands over to bitstreams/vitis/Makefile. docs/card.md lists the variables.
BUILD  ?= $(if $(filter hw-emu,$(MAKECMDGOALS)),small,u280-int8-24)
TARGET ?= hw
BUILDS := $(patsubst bitstreams/%/build.toml,%,$(wildcard bitstreams/*/build.toml))

# Each board, and each link with profiling, has a folder of its own, so that none overwrites hours of work.
BUILT   = build/$(BUILD)$(BOARD:%=@%)
LINKED  = $(TARGET)$(if $(PROFILE),-profiled)
XCLBIN  = $(BUILT)/$(LINKED)/facesieve.xclbin
hw-emu: override TARGET = hw_emu

ifneq ($(filter csynth cosim xclbin hw-emu,$(MAKECMDGOALS)),)
  $(if $(filter $(BUILDS),$(BUILD)),,$(error BUILD=$(BUILD) is not one of: $(BUILDS)))
  $(if $(filter hw hw_emu,$(TARGET)),,$(error TARGET=$(TARGET) is neither hw nor hw_emu))
  $(if $(filter-out 1,$(PROFILE)),$(error PROFILE=$(PROFILE) is not 1: leave it out for no profiling))
  $(if $(filter-out batch gui,$(WAVES)),$(error WAVES=$(WAVES) is neither batch nor gui))
endif

VITIS_MAKE = $(MAKE) -f $(CURDIR)/bitstreams/vitis/Makefile -C $(BUILT)/vitis

.PHONY: vitis vitis-settings csynth cosim xclbin hw-emu installed-xrt
vitis:
	@for tool in v++ vivado platforminfo xclbinutil $$(command -v vitis_hls || echo vitis-run); do \
	  command -v $$tool >/dev/null || { \
	    echo "This needs AMD Vitis, and $$tool is not on the PATH."; \
	    echo "Install Vitis 2022.2 to 2025.2, XRT and the card's development platform (docs/card.md),"; \
	    echo "then source Vitis's settings64.sh and /opt/xilinx/xrt/setup.sh."; \
	    exit 1; } >&2; done

# This always runs, and rewrites only the files that change. The other Makefile knows what is out of date.
vitis-settings: vitis | $(VENV)/sim.ok
	$(BIN)/python -m bitstreams.vitis.settings bitstreams/$(BUILD)/build.toml $(BUILT)/vitis $(BOARD)

csynth: vitis-settings ## synthesise BUILD's kernels with Vitis, and check II, period, DSPs and bursts
	+$(VITIS_MAKE) csynth
	$(BIN)/python -m bitstreams.vitis.check $(BUILT)/vitis

cosim: vitis-settings ## run Vitis's Verilog for BUILD against the golden model
	$(BIN)/python -m sim.csim.vectors $(BUILD) $(BUILT)/vitis/vectors $(BOARD)
	+$(VITIS_MAKE) cosim

xclbin: vitis-settings ## link BUILD=u280-int8-24 with Vitis; BOARD=u50, TARGET=hw_emu and PROFILE=1 vary it
	+$(VITIS_MAKE) ../$(LINKED)/facesieve.xclbin ../$(LINKED)/xrt.ini
	$(BIN)/python -m bitstreams.vitis.summary $(XCLBIN)

installed-xrt: vitis
	@test -n "$$XILINX_XRT" || { echo "Hardware emulation needs XRT: source /opt/xilinx/xrt/setup.sh" >&2; exit 1; }

EMULATED = $(abspath $(BUILT)/$(LINKED))
EMULATE  = $(RUN_PATH) XCL_EMULATION_MODE=hw_emu EMCONFIG_PATH=$(EMULATED) SDACCEL_EM_RUN_DIR=$(EMULATED) \
           XRT_INI_PATH=$(EMULATED)/xrt.ini FACESIEVE_XCLBIN=$(abspath $(XCLBIN))

# The emulator may end its host program with status 0, so only the result line shows that the search was right.
define emulate_a_search
	$(EMULATE) $(CHECK) --rows 96 --dim 128 --queries 2 --repeats 1 --format csv | tee $(EMULATED)/bench.log
	@grep -qiE '^card,.*,true\s*$$' $(EMULATED)/bench.log || { echo "The emulated card gave no exact result." >&2; exit 1; }
endef

hw-emu: installed-xrt vitis-settings $(RUN_OK) ## check a tiny search, or RUN, in Vitis's hardware emulation; WAVES=gui shows it
	+$(VITIS_MAKE) $(addprefix ../$(LINKED)/,facesieve.xclbin emconfig.json xrt.ini)
	$(if $(RUN),$(EMULATE) $(RUN),$(emulate_a_search))
