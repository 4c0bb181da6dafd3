.PHONY: install-mars test-mars mars-sandbox

test-mars: install-mars
	tests/systems/mars/sandbox $(PYTEST) tests/systems/mars $(ARGS)

install-mars: .venv/.dev .envs/pymars/.ready .envs/xorbits/.ready mars-sandbox

# What cannot be fetched from inside the sandbox.
mars-sandbox: etcd
	command -v ip >/dev/null || $(APT_INSTALL) iproute2

# Mars has no wheel for a later Python.
.envs/pymars/.ready .envs/xorbits/.ready: .envs/%/.ready: \
		tests/systems/mars/%.txt pyproject.toml .envs/python3.10/.ready
	$(UV) venv --quiet --allow-existing --python .envs/python3.10/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python -r $< --editable .
	touch $@
