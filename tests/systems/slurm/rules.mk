.PHONY: install-slurm test-slurm

test-slurm: install-slurm
	$(call test_scheduler,slurm)

install-slurm: .venv/.dev
	$(call install_scheduler,munge slurm-client slurmctld slurmd)
