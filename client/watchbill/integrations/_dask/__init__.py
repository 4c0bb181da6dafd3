"""The parts of WatchbillCluster."""
