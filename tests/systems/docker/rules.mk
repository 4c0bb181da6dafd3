DOCKER := .envs/docker

.PHONY: install-docker test-docker

test-docker: install-docker
	GRPC_VERBOSITY=NONE $(KUBERNETES_BOX) -m pytest tests/systems/docker -k '$(ONLY)' \
		--timeout=1200 --basetemp=/run/pytest

install-docker: $(DOCKER)/etcd/.built $(DOCKER)/base/.ready $(DOCKER)/tools/.ready kubernetes-programs
	$(APT_INSTALL) docker.io

$(DOCKER)/tools/.ready: | .venv/.dev
	$(CONDA_INSTALL) $(@D) 'docker-compose 2.40.*' coredns
	touch $@

# The tests have no network, so the stand-in for Python's image holds what the build would download.
$(DOCKER)/base/.ready: pyproject.toml .envs/python3.13/.ready
	rm -rf $(@D)
	$(UV) pip install --quiet --python .envs/python3.13/bin/python3 --target $(@D) pip
	PYTHONPATH=$(@D) .envs/python3.13/bin/python3 -m pip download --quiet --dest $(@D)/wheels hatchling '.[kubernetes]'
	touch $@

# After the etcd of test-discovery, and with its Go and its flags, so that this one is only linked.
$(DOCKER)/etcd/.built: docker/build-etcd | .envs/discovery/.built
	PATH="$(CURDIR)/$(DISCOVERY)/go/bin:$$PATH" GOFLAGS="$$GOFLAGS '-gcflags=all=-l -dwarf=false'" docker/build-etcd $(@D)
	touch $@
