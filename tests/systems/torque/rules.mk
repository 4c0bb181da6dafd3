include tests/systems/frameworks/shared.mk

.PHONY: install-torque test-torque

# Torque has no package. TORQUE_PREFIX is where yours is installed. Its trqauthd's socket must be in
# /run, of which each host gets its own.
test-torque: install-torque
	TORQUE_PREFIX='$(TORQUE_PREFIX)' $(call test_scheduler,torque)

install-torque: .venv/.dev .envs/dask/.ready etcd bytecode
	@test -x '$(TORQUE_PREFIX)/sbin/pbs_mom' || { echo 'Set TORQUE_PREFIX to an installed Torque.'; exit 1; }
	$(APT_INSTALL) iproute2 nftables tini
