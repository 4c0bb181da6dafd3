include tests/systems/frameworks/shared.mk

.PHONY: install-dask test-dask

# The cluster runs in its user's process, so pytest runs in Dask's environment.
test-dask: install-dask
	$(call test_framework,dask,.envs/dask/bin/python,3)

install-dask: .envs/dask/.ready .envs/dask-oldest/.ready install-slurm install-gridengine

.envs/dask-oldest/.ready: tests/systems/dask/oldest.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python -r $<
	touch $@
