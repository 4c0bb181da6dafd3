# FAULTS and SEED choose the random run. ONLY is a pytest -k expression.
FAULTS ?= 100
SEED ?= 1
BOXES ?= 3
FAULT_FILES ?= build/faults

.PHONY: install-faults test-faults

test-faults: install-faults
	mkdir -p $(dir $(FAULT_FILES))
	GRPC_VERBOSITY=NONE FAULTS=$(FAULTS) SEED=$(SEED) $(PYTEST) tests/systems/faults \
	  -k '$(ONLY)' -rfEP --timeout=600 --basetemp=$(FAULT_FILES) --dist=loadgroup \
	  --tx '$(BOXES)*popen//python=tests/systems/faults/box $(BIN)/python'

install-faults: .venv/.dev etcd
	$(APT_INSTALL) iproute2 nftables openssh-server systemd tini
