include tests/systems/batch/shared.mk

.PHONY: install-gridengine test-gridengine

test-gridengine: install-gridengine
	$(call test_scheduler,gridengine)

install-gridengine: .venv/.dev etcd bytecode
	$(APT_INSTALL) iproute2 nftables tini gridengine-client gridengine-exec gridengine-master
