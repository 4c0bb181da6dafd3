"""The agent, which runs on each host of a pool and starts its runners."""
