# The targets that need Vitis. Each hands over to bitstreams/vitis/Makefile, in build/NAME/vitis.
BUILD  ?= u280-int8-24
TARGET ?= hw
BUILDS := $(patsubst bitstreams/%/build.toml,%,$(wildcard bitstreams/*/build.toml))

ifneq ($(filter csynth cosim xclbin,$(MAKECMDGOALS)),)
  $(if $(filter $(BUILDS),$(BUILD)),,$(error BUILD=$(BUILD) is not one of: $(BUILDS)))
  $(if $(filter hw hw_emu,$(TARGET)),,$(error TARGET=$(TARGET) is neither hw nor hw_emu))
endif

VITIS_TOOLS = v++ vitis_hls vivado xclbinutil platforminfo
VITIS_MAKE  = $(MAKE) -f $(CURDIR)/bitstreams/vitis/Makefile -C

.PHONY: vitis csynth cosim xclbin
vitis:
	@for tool in $(VITIS_TOOLS); do command -v $$tool >/dev/null || { \
	  echo "This needs AMD Vitis, and $$tool is not on the PATH."; \
	  echo "Install Vitis 2022.2 or 2023.1, XRT and the card's development platform (docs/card.md), then:"; \
	  echo "  source /tools/Xilinx/Vitis/2023.1/settings64.sh && source /opt/xilinx/xrt/setup.sh"; \
	  exit 1; } >&2; done

.PRECIOUS: build/%/vitis/settings.mk
build/%/vitis/settings.mk: build/%/parameters.h build/%/build.json bitstreams/vitis/settings.py
	$(BIN)/python -m bitstreams.vitis.settings bitstreams/$*/build.toml $(@D)

csynth: vitis build/$(BUILD)/vitis/settings.mk ## synthesise BUILD's HLS kernels with Vitis, and check II and budgets
	+$(VITIS_MAKE) build/$(BUILD)/vitis csynth
	$(BIN)/python -m bitstreams.vitis.check bitstreams/$(BUILD)/build.toml build/$(BUILD)/vitis

cosim: vitis build/$(BUILD)/vitis/settings.mk build/$(BUILD)/vectors ## run Vitis's Verilog for BUILD against the golden model
	+$(VITIS_MAKE) build/$(BUILD)/vitis cosim

xclbin: build/$(BUILD)/$(TARGET)/facesieve.xclbin ## link BUILD=u280-int8-24 for TARGET=hw or hw_emu, with Vitis

# `vitis` is phony, so these always hand over, and the other Makefile knows what is out of date.
build/%/hw/facesieve.xclbin: vitis build/%/vitis/settings.mk
	+$(VITIS_MAKE) build/$*/vitis ../hw/$(@F)

build/%/hw_emu/facesieve.xclbin: vitis build/%/vitis/settings.mk
	+$(VITIS_MAKE) build/$*/vitis ../hw_emu/$(@F)

build/%/hw_emu/emconfig.json: vitis build/%/vitis/settings.mk
	+$(VITIS_MAKE) build/$*/vitis ../hw_emu/$(@F)
