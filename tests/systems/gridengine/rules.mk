include tests/systems/batch/shared.mk

.PHONY: install-gridengine test-gridengine

test-gridengine: install-gridengine
	$(call test_scheduler,gridengine)

install-gridengine: .venv/.dev
	$(call install_scheduler,gridengine-client gridengine-exec gridengine-master)
