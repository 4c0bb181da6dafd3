include tests/systems/batch/shared.mk

.PHONY: install-laptop test-laptop

# The example waits for three walltimes, so it has a box of its own.
test-laptop: install-laptop
	GRPC_VERBOSITY=NONE SCHEDULER=slurm $(BATCH_BOX) -m pytest tests/systems/laptop \
	  -p tests.systems.batch.fixtures -k '$(ONLY)' --timeout=900 --basetemp=/run/pytest \
	  --dist=loadfile --tx '2*popen//python=$(BATCH_BOX)' $(ARGS)

install-laptop: install-slurm .envs/laptop/.ready
	$(APT_INSTALL) openssh-client openssh-server openssl
	$(BIN)/python -c 'from watchbill._proxy.caddy import find_caddy; find_caddy()'
