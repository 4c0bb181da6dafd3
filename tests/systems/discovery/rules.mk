DISCOVERY := .envs/discovery
DISCOVERY_GO := $(shell find tests/systems/discovery/go -type f)

.PHONY: install-discovery test-discovery

# These tests mostly wait, for leases and timers, so there are more processes than cores.
test-discovery: install-discovery
	$(PYTEST) -n 5 --dist worksteal tests/systems/discovery

install-discovery: .venv/.dev etcd $(DISCOVERY)/.built $(DISCOVERY)/etcd3/.ready \
	$(DISCOVERY)/oldest-grpc/.ready

# Neither Debian nor conda-forge has a current etcd, so it is built from its Go module.
# Leaving out inlining and debug information makes that quicker.
$(DISCOVERY)/.built: $(DISCOVERY_GO) | .venv/.dev
	go version 2>/dev/null | grep -Eq 'go1\.(2[6-9]|[3-9][0-9])' || \
		$(CONDA_INSTALL) $(DISCOVERY)/go 'go-nocgo >=1.26'
	PATH="$(CURDIR)/$(DISCOVERY)/go/bin:$$PATH" CGO_ENABLED=0 go -C tests/systems/discovery/go build \
		-buildvcs=false -gcflags='all=-l -dwarf=false' -ldflags='-s -w' -o '$(CURDIR)/$(DISCOVERY)/bin/' tool ./...
	mv $(DISCOVERY)/bin/server $(DISCOVERY)/bin/etcd
	touch $@

$(DISCOVERY)/etcd3/.ready: examples/etcd3/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --requirement $<
	touch $@

# The client on the oldest grpcio that it allows, which has no wheel for a recent Python.
$(DISCOVERY)/oldest-grpc/.ready: pyproject.toml | .envs/python3.10/.ready $(UV)
	$(UV) venv --quiet --allow-existing --python .envs/python3.10/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python grpcio==1.62.0 --editable .
	touch $@
