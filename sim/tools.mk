# The compilers and simulators that the card's tests run. A rule that calls one depends on `| tools`.
TOOLS         := g++ iverilog verilator yosys
MISSING_TOOLS  = $(strip $(foreach tool,$(TOOLS),$(if $(shell command -v $(tool)),,$(tool))))
AS_ROOT        = $(if $(filter 0,$(shell id -u)),,sudo)
APT_GET        = $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300

# Debian and Ubuntu name each package after its command.
define install_tools
	@command -v apt-get >/dev/null || { \
	  echo "The card's tests need $(MISSING_TOOLS). Install with one of:"; \
	  echo "  dnf install gcc-c++ iverilog verilator yosys"; \
	  echo "  brew install icarus-verilog verilator yosys"; \
	  echo "  conda install -c conda-forge cxx-compiler iverilog verilator yosys"; \
	  exit 1; } >&2
	$(APT_GET) update
	$(APT_GET) install -y --no-install-recommends $(MISSING_TOOLS)
endef

# Ubuntu 22.04, the usual home of Vitis, packages Verilator 4.038 and Yosys 0.9.
define refuse_old_tools
	@old=$$({ verilator --version; yosys -V; } | grep -oE '^(Verilator [0-4]\.[0-9]+|Yosys 0\.(1?[0-9]|2[0-2])\b)'); \
	test -z "$$old" || { \
	  echo "The card's simulation needs Verilator 5 and Yosys 0.23 or later, and found:" $$old; \
	  echo "Put newer ones first on the PATH, such as those of: conda install -c conda-forge verilator yosys"; \
	  exit 1; } >&2
endef

.PHONY: tools
tools: ## install g++, Icarus Verilog, Verilator and Yosys, where missing
	$(if $(MISSING_TOOLS),$(install_tools))
	$(refuse_old_tools)

TEST_NEEDS += tools
