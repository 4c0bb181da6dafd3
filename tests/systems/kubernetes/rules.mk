.PHONY: kubernetes-programs install-kubernetes test-kubernetes

KUBERNETES_BOX := tests/systems/kubernetes/box $(BIN)/python
KUBERNETES_BOXES ?= 2

# The tests mostly wait for pods, so several run at once, each in a box with its own cluster.
# ONLY is a pytest -k expression.
test-kubernetes: install-kubernetes
	GRPC_VERBOSITY=NONE $(KUBERNETES_BOX) -m pytest tests/systems/kubernetes -k '$(ONLY)' --timeout=600 \
		--basetemp=/run/pytest --dist=worksteal --tx '$(KUBERNETES_BOXES)*popen//python=$(KUBERNETES_BOX)'

install-kubernetes: kubernetes-programs .envs/images/.ready

kubernetes-programs: .venv/.dev etcd .envs/kubernetes/.ready
	$(APT_INSTALL) busybox-static containerd containernetworking-plugins iproute2 iptables openssl runc tini

.envs/kubernetes/.ready: | .venv/.server
	$(CONDA_INSTALL) $(@D) $(foreach part,client node server,'kubernetes-$(part) 1.34.*')
	touch $@

# python.tar has no package at all. worker.tar has grpcio and protobuf, and no watchbill.
.envs/images/.ready: .envs/python3.10/.ready tests/systems/kubernetes/images.py | kubernetes-programs
	rm -rf $(@D)
	$(UV) pip install --quiet --python $(<D)/bin/python3 --target $(@D)/pip pip
	PYTHONPATH=$(@D)/pip $(<D)/bin/python3 -m pip download --quiet --dest $(@D)/wheels grpcio protobuf
	$(UV) pip install --quiet --python $(<D)/bin/python3 --target $(@D)/packages $(@D)/wheels/*.whl
	$(BIN)/python tests/systems/kubernetes/images.py $(<D) $(@D)/python.tar localhost/python:1
	$(BIN)/python tests/systems/kubernetes/images.py $(<D) $(@D)/worker.tar localhost/worker:1 $(@D)/packages
	touch $@
