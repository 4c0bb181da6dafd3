# What the tests of Dask, Jobmon and Ray share. ONLY is a pytest -k expression.
include tests/systems/batch/shared.mk

# Takes the framework, the Python that runs pytest, and how many boxes share out its tests.
test_framework = GRPC_VERBOSITY=NONE tests/systems/batch/box $(2) -m pytest tests/systems/$(1) \
  -p tests.systems.frameworks.fixtures -k '$(ONLY)' --timeout=600 --basetemp=/run/pytest \
  --dist=loadscope --tx '$(3)*popen//python=tests/systems/batch/box $(2)' $(ARGS)

.envs/%/.ready: tests/systems/%/requirements.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode \
	  --reinstall-package watchbill -r $<
	touch $@
