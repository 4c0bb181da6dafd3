include tests/systems/frameworks/shared.mk

.PHONY: test-jobmon

test-jobmon: .envs/jobmon/.ready install-slurm
	$(call test_framework,jobmon,$(BIN)/python,3)

.envs/jobmon/.ready: $(shell find client -name '*.py')
