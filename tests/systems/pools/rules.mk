.PHONY: install-pools test-pools

test-pools: install-pools
	$(PYTEST) -n 3 --dist worksteal tests/systems/pools

install-pools: .venv/.dev etcd
