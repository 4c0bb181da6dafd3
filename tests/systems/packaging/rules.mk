.PHONY: install-packaging test-packaging

test-packaging: install-packaging
	$(PYTEST) tests/systems/packaging --timeout=900

install-packaging: .venv/.dev .envs/python3.10/.ready .envs/python3.14/.ready
