"""The service's side of each runner's stream, on the replica that the runner called."""
