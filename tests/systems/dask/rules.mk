include tests/systems/frameworks/shared.mk

.PHONY: test-dask

# The cluster runs in its user's process, so pytest runs in Dask's environment.
test-dask: .envs/dask/.ready install-slurm
	$(call test_framework,dask,.envs/dask/bin/python,3)
