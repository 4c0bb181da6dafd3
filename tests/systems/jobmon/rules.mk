include tests/systems/frameworks/shared.mk

.PHONY: install-jobmon test-jobmon

test-jobmon: install-jobmon
	$(call test_framework,jobmon,$(BIN)/python,3)

install-jobmon: .envs/jobmon/.ready install-slurm

.envs/jobmon/.ready: $(shell find client -name '*.py')
