BENCH := .envs/bench
BENCH_GO := PATH="$(CURDIR)/$(BENCH)/go/bin:$$PATH" CGO_ENABLED=0 go -C benchmarks/load build \
	-buildvcs=false -gcflags='all=-dwarf=false' -ldflags='-s -w' -o '$(CURDIR)/$(BENCH)/bin/'

.PHONY: bench bench-tools bench-wrk

bench: .venv/.dev bench-tools
	$(BIN)/python -m benchmarks $(if $(RUNS),--runs $(RUNS)) $(ROW)

bench-tools: $(BENCH)/bin/load .venv/.bench

bench-wrk:
	$(APT_INSTALL) wrk

.venv/.bench: .venv/.dev
	$(UV) pip install --quiet --python $(BIN)/python --group bench
	touch $@

# Unlike the tests' etcd, this one is built with every optimisation, since it is the baseline.
$(BENCH)/bin/etcd: benchmarks/load/go.mod | .venv/.dev
	go version 2>/dev/null | grep -Eq 'go1\.(2[6-9]|[3-9][0-9])' || \
		$(CONDA_INSTALL) $(BENCH)/go 'go-nocgo >=1.26'
	$(BENCH_GO) tool
	mv $(BENCH)/bin/server $@

$(BENCH)/bin/load: $(BENCH)/bin/etcd $(wildcard benchmarks/load/*.go protos/watchbill/v1/*.proto)
	cd benchmarks/load && ../../$(BIN)/buf generate
	$(BENCH_GO) .
	touch $@
