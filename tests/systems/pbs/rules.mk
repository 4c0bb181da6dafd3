include tests/systems/frameworks/shared.mk

.PHONY: install-pbs test-pbs

# OpenPBS has no package. PBS_EXEC is where yours is installed.
test-pbs: install-pbs
	PBS_EXEC='$(PBS_EXEC)' $(call test_scheduler,pbs)

install-pbs: .venv/.dev .envs/dask/.ready etcd bytecode
	@test -x '$(PBS_EXEC)/sbin/pbs_mom' || { echo 'Set PBS_EXEC to an installed OpenPBS.'; exit 1; }
	$(APT_INSTALL) iproute2 nftables tini postgresql
