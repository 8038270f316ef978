# A build that has been linked is modelled at the clocks that it achieved.
MODELLED = $(or $(wildcard $(XCLBIN)),$(BUILD))

.PHONY: model mutants
model: $(VENV)/sim.ok | tools ## print the modelled speed and size of every build, or of BUILD, on BOARD
	$(BIN)/python -m sim.model $(if $(BOARD),--board $(BOARD)) $(if $(filter command line,$(origin BUILD)),$(MODELLED))

mutants: $(VENV)/dev.ok | tools ## plant faults in a copy of the C++, RTL and CPU kernels, and see the tests catch each
	$(BIN)/python -m sim.mutants $(ARGS)
