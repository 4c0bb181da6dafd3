.PHONY: bench

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(if $(RUNS),--runs $(RUNS)) $(ROW)
