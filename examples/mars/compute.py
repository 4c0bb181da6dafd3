"""Finds the Mars cluster through watchbill, and computes on it."""

import mars
import mars.tensor as mt

from watchbill import Client

with Client(app="mars") as client:
    print("Waiting for the autoscaler's first worker")
    for update in client.watch_nodes():
        if any(node.state == "ready" for node in update.nodes):
            break
    [supervisor] = client.get_supervisors().addresses

with mars.new_session(supervisor):
    total = mt.arange(1, 1_000_001, chunk_size=250_000).sum().execute(show_progress=False)
    print(f"The sum of 1 to 1,000,000 is {total.fetch():,}")
