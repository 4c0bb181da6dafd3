include tests/systems/batch/shared.mk

.PHONY: install-yarn test-yarn

HADOOP_VERSION ?= 3.4.2
YARN_BOXES ?= 2
export HADOOP_VERSION

test-yarn: install-yarn
	GRPC_VERBOSITY=NONE SCHEDULER=yarn $(BATCH_BOX) -m pytest tests/systems/yarn \
	  -p tests.systems.batch.fixtures -k '$(ONLY)' --timeout=900 --basetemp=/run/pytest \
	  --dist=worksteal --tx '$(YARN_BOXES)*popen//python=$(BATCH_BOX)'

install-yarn: .envs/hadoop-$(HADOOP_VERSION)/.ready .envs/kerberos/.ready etcd bytecode

.envs/hadoop-%/.ready: tests/systems/yarn/pom.xml | .venv/.dev
	$(APT_INSTALL) iproute2 maven openjdk-17-jdk-headless tini
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -Dhadoop.version=$* \
	  -DincludeScope=runtime -DoutputDirectory=$(CURDIR)/$(@D)
	touch $@

# A KDC, and a gssapi that is already compiled for the tests' Python.
.envs/kerberos/.ready: | .venv/.server
	$(CONDA_INSTALL) $(@D) python-gssapi \
	  "$$($(BIN)/python -c 'import sys; print("python %d.%d.*" % sys.version_info[:2])')"
	touch $@
