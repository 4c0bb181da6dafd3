.PHONY: test-mars mars-sandbox

# Without bytecode caches, each of Mars's many processes would compile pandas afresh.
test-mars: .venv/.dev .envs/pymars/.ready .envs/xorbits/.ready mars-sandbox
	PYTHONDONTWRITEBYTECODE= tests/systems/mars/sandbox $(PYTEST) tests/systems/mars $(ARGS)

# What cannot be fetched from inside the sandbox.
mars-sandbox: .venv/.server
	command -v ip >/dev/null || { apt-get update -qq && apt-get install -y -qq iproute2; }
	$(BIN)/python -c 'from watchbill_server.store.etcd_program import installed_etcd as e; e()'

# Mars has no wheel for a later Python.
.envs/python3.10/.ready: | .venv/.server
	$(BIN)/python tests/systems/mars/install_python.py $(@D)
	touch $@

.envs/pymars/.ready .envs/xorbits/.ready: .envs/%/.ready: \
		tests/systems/mars/%.txt pyproject.toml .envs/python3.10/.ready
	$(UV) venv --quiet --allow-existing --python .envs/python3.10/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python -r $< --editable .
	touch $@
