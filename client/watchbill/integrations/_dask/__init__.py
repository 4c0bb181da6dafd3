"""The parts of the Dask clusters."""
