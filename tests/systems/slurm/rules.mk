include tests/systems/batch/shared.mk

.PHONY: install-slurm test-slurm

test-slurm: install-slurm
	$(call test_scheduler,slurm)

install-slurm: .venv/.dev etcd bytecode
	$(APT_INSTALL) iproute2 nftables tini munge slurm-client slurmctld slurmd

# The benchmark's baseline.
.envs/psij/.ready: | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --target $(@D) psij-python==0.9.11
	touch $@
