include tests/systems/batch/shared.mk

.PHONY: install-upgrade test-upgrade

RELEASE_0_1_0 := 2161f61e53f9e6820e3e42dc2f002e542191afd8

test-upgrade: install-upgrade
	GRPC_VERBOSITY=NONE SCHEDULER=slurm $(BATCH_BOX) -m pytest tests/systems/upgrade \
	  -p tests.systems.batch.fixtures -k '$(ONLY)' --timeout=600 --basetemp=/run/pytest

install-upgrade: install-slurm .envs/release-0.1.0/.ready

.envs/release-0.1.0/.ready: | $(UV)
	@git cat-file -e $(RELEASE_0_1_0) || \
	  { echo "Release 0.1.0 is not in this clone. Run: git fetch --unshallow" >&2; exit 1; }
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	git archive --prefix=watchbill/ --output=$(@D)/source.tar.gz $(RELEASE_0_1_0)
	$(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode \
	  'watchbill[server] @ $(@D)/source.tar.gz'
	touch $@
