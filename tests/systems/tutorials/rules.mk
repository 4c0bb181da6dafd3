include tests/systems/batch/shared.mk

TUTORIALS := .envs/tutorials
NPM := PATH="$(CURDIR)/.envs/polyglot/bin:$$PATH" npm

.PHONY: install-tutorials test-tutorials

# A box has no network, so npm installs from a cache there. It finds packages by their registry.
test-tutorials: install-tutorials
	GRPC_VERBOSITY=NONE SCHEDULER=slurm npm_config_registry="$$($(NPM) config get registry)" \
	  $(BATCH_BOX) -m pytest tests/systems/tutorials -p tests.systems.batch.fixtures -k '$(ONLY)' \
	  --timeout=600 --basetemp=/run/pytest --tx '2*popen//python=$(BATCH_BOX)' --dist=worksteal $(ARGS)

# What a reader has: a wheel of today's source, in an environment of its own.
install-tutorials: install-slurm caddy $(TUTORIALS)/npm/.ready
	$(APT_INSTALL) curl jq
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(TUTORIALS)/venv
	$(UV) build --quiet --wheel --clear --out-dir $(TUTORIALS)/dist
	$(UV) pip install --quiet --python $(TUTORIALS)/venv/bin/python --compile-bytecode \
	  --reinstall-package watchbill "$$(echo $(TUTORIALS)/dist/*.whl)[server,dask]"

$(TUTORIALS)/npm/.ready: | install-polyglot
	$(NPM) install --silent --no-audit --ignore-scripts --prefix $(@D) --cache $(@D)/cache \
	  @grpc/grpc-js @grpc/proto-loader
	touch $@
