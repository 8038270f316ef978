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
.PHONY: test-arm
test-arm: $(ARM)/ok ## run the CPU engine's tests on an emulated Arm core
	PYTHONPATH=host:$(ARM)/site NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+dotprod EXPECTED_PATH=arm-dot \
	    $(ARM_RUN) -m pytest -q --timeout 0 tests/engines/cpu/test_search.py tests/sieve -k "not forked" $(ARGS)
