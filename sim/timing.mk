.PHONY: timing
timing: $(VENV)/timing.ok | tools ## place and route the sorter with nextpnr, on an ECP5 as a proxy for the card
	$(BIN)/python -m sim.rtl.timing $(ARGS)
