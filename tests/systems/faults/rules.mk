# FAULTS and SEED choose the random run. ONLY is a pytest -k expression.
FAULTS ?= 100
SEED ?= 1
BOXES ?= 3
FAULT_FILES ?= build/faults

.PHONY: test-faults

test-faults: .venv/.dev .envs/faults/.ready
	mkdir -p $(dir $(FAULT_FILES))
	GRPC_VERBOSITY=NONE FAULTS=$(FAULTS) SEED=$(SEED) $(PYTEST) tests/systems/faults \
	  -k '$(ONLY)' -rfEP --timeout=600 --basetemp=$(FAULT_FILES) --dist=loadgroup \
	  --tx '$(BOXES)*popen//python=tests/systems/faults/box $(BIN)/python'

.envs/faults/.ready: | .venv/.dev
	command -v ip && command -v nft && command -v tini || { apt-get update && \
	  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends iproute2 nftables tini; }
	$(BIN)/python -c 'from watchbill_server.store.etcd.binary import installed_etcd; installed_etcd()'
	mkdir -p $(@D)
	touch $@
