include tests/systems/frameworks/shared.mk

.PHONY: install-ray test-ray

test-ray: install-ray
	RAY_USAGE_STATS_ENABLED=0 $(call test_framework,ray,$(BIN)/python,2)

install-ray: .envs/ray/.own-address .envs/ray-oldest/.own-address install-slurm

.envs/ray/.own-address .envs/ray-oldest/.own-address: .envs/%/.own-address: \
		tests/systems/ray/own_address.py .envs/%/.ready
	cp $< $(@D)/lib/python*/site-packages
	cd $(@D)/lib/python*/site-packages && echo 'import own_address' >own_address.pth
	touch $@

.envs/ray-oldest/.ready: tests/systems/ray/oldest.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python -r $<
	touch $@
