.PHONY: test-packaging

test-packaging: .venv/.dev .envs/python3.10/.ready .envs/python3.14/.ready
	$(PYTEST) tests/systems/packaging --timeout=900

.envs/python3.%/.ready: | .venv/.server
	$(BIN)/python scripts/install_python.py 3.$* $(@D)
	touch $@
