# The Ray tests make a network namespace with iproute2's `ip`. Without it they skip.
.PHONY: iproute2
iproute2: | tools
	@command -v ip >/dev/null || ! command -v apt-get >/dev/null || \
	    { $(APT_GET) update && $(APT_GET) install -y --no-install-recommends iproute2; }

TEST_NEEDS += iproute2
