.PHONY: install-names test-names

test-names: install-names
	tests/systems/names/box $(PYTEST) tests/systems/names

install-names: .venv/.dev etcd
	$(APT_INSTALL) libnss-wrapper iproute2
