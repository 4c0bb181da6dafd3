.PHONY: test-names

test-names: .venv/.dev etcd
	tests/systems/batch/install libnss-wrapper iproute2
	tests/systems/names/box $(PYTEST) tests/systems/names
