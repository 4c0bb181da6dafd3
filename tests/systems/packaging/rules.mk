.PHONY: test-packaging

test-packaging: .venv/.dev .envs/python3.10/.ready .envs/python3.14/.ready
	$(PYTEST) tests/systems/packaging --timeout=900
