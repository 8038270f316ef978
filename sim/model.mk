.PHONY: model mutants
model: $(VENV)/sim.ok | tools ## print the modelled speed and size of every build, or of BUILD
	$(BIN)/python -m sim.model $(if $(filter command line,$(origin BUILD)),$(BUILD))

mutants: $(VENV)/dev.ok | tools ## plant faults in a copy of the C++, RTL and CPU kernels, and see the tests catch each
	$(BIN)/python -m sim.mutants $(ARGS)
