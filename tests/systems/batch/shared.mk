# What the batch schedulers' suites share. ONLY is a pytest -k expression.
BATCH_BOXES ?= 4
BATCH_BOX := tests/systems/batch/box $(BIN)/python

# The tests mostly wait for their scheduler, so several run at once, each in a box with its own.
test_scheduler = GRPC_VERBOSITY=NONE SCHEDULER=$(1) $(BATCH_BOX) -m pytest \
  tests/systems/$(1) tests/systems/batch -p tests.systems.batch.fixtures -k '$(ONLY)' \
  --timeout=900 --basetemp=/run/pytest --dist=worksteal --tx '$(BATCH_BOXES)*popen//python=$(BATCH_BOX)'
