DOCKER := .envs/docker

.PHONY: install-docker test-docker

# Compiling etcd takes the longest, so the downloads go on beside it.
test-docker: .venv/.dev
	$(MAKE) --jobs=3 $(DOCKER)/etcd/.built $(DOCKER)/base/.ready $(DOCKER)/tools/.ready install-docker
	GRPC_VERBOSITY=NONE $(KUBERNETES_BOX) -m pytest tests/systems/docker -k '$(ONLY)' \
		--timeout=1200 --basetemp=/run/pytest

install-docker: install-kubernetes
	tests/systems/batch/install docker.io

$(DOCKER)/tools/.ready: | .venv/.dev
	$(CONDA_INSTALL) $(@D) 'docker-compose 2.40.*' coredns
	touch $@

# The tests have no network, so the stand-in for Python's image holds what the build would download.
$(DOCKER)/base/.ready: pyproject.toml .envs/python3.13/.ready
	rm -rf $(@D)
	$(UV) pip install --quiet --python .envs/python3.13/bin/python3 --target $(@D) pip
	PYTHONPATH=$(@D) .envs/python3.13/bin/python3 -m pip download --quiet --dest $(@D)/wheels hatchling '.[kubernetes]'
	touch $@

# With the flags of test-discovery, so that they share Go's cache.
$(DOCKER)/etcd/.built: docker/build-etcd | .venv/.dev
	go version 2>/dev/null | grep -Eq 'go1\.(2[6-9]|[3-9][0-9])' || \
		$(CONDA_INSTALL) $(DOCKER)/go 'go-nocgo >=1.26'
	PATH="$(CURDIR)/$(DOCKER)/go/bin:$$PATH" GOFLAGS="$$GOFLAGS '-gcflags=all=-l -dwarf=false'" docker/build-etcd $(@D)
	touch $@
