# ON, FAULTS and SEED choose the random runs, and ETCD the etcd program: see docs/fault-suite.md.
# ONLY is a pytest -k expression.
SEED ?= 1
BOXES ?= 3
FAULT_FILES ?= build/faults

.PHONY: install-faults test-faults

test-faults: install-faults
	mkdir -p $(dir $(FAULT_FILES))
	GRPC_VERBOSITY=NONE ON='$(ON)' FAULTS=$(FAULTS) SEED=$(SEED) ETCD=$(abspath $(ETCD)) \
	  $(PYTEST) tests/systems/faults \
	  -k '$(ONLY)' -rfEP --timeout=600 --basetemp=$(FAULT_FILES) --dist=loadgroup \
	  --tx '$(BOXES)*popen//python=tests/systems/faults/box $(BIN)/python'

install-faults: .venv/.dev etcd
	$(APT_INSTALL) iproute2 nftables openssh-server systemd tini munge slurm-client slurmctld slurmd
