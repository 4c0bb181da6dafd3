include tests/systems/frameworks/shared.mk

.PHONY: test-ray

test-ray: .envs/ray/.ready install-slurm
	RAY_USAGE_STATS_ENABLED=0 $(call test_framework,ray,$(BIN)/python,2)
