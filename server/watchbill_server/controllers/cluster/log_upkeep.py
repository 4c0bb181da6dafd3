"""Holds the logs in a cluster's shared folder to their age and their total size."""

import time
from collections.abc import Mapping

from watchbill_server.config import LimitSettings
from watchbill_server.drivers.log_folder import LogFolder
from watchbill_server.store.state import State, has_ended
from watchbill_server.util.tasks import forever

_LOOK_EVERY = 10.0


async def keep_within(state: State, cluster: str, folder: LogFolder, limits: LimitSettings) -> None:
    """A log also goes when its node is forgotten, since nobody can ask for it then."""
    measured: dict[tuple[str, float], dict[int, int]] = {}

    async def step() -> None:
        nonlocal measured
        # Listed before the records are read, since a node is recorded before it can write.
        names = await folder.node_ids()
        nodes = [record.node for record in map(state.nodes.get, names) if record]
        ended = {one.id: one.state_since.ToMilliseconds() / 1000 for one in nodes if has_ended(one)}
        cutoff = time.time() - limits.keep_logs
        kept = {one.id for one in nodes if ended.get(one.id, cutoff) >= cutoff}
        # An ended node's log no longer changes, so it is measured once.
        sizes = {one: measured[one, at] for one, at in ended.items() if (one, at) in measured}
        sizes |= await folder.sizes(kept - sizes.keys())
        measured = {(one, at): sizes[one] for one, at in ended.items() if one in kept}
        logs, segments = surplus({one: sizes[one] for one in kept}, ended, limits.total_log_size)
        await folder.remove([*(set(names) - kept), *logs], segments)

    await forever(f"logs of {cluster}", step, _LOOK_EVERY)


def surplus(
    sizes: Mapping[str, Mapping[int, int]], ended_at: Mapping[str, float], total: int
) -> tuple[list[str], list[tuple[str, int]]]:
    """Returns the logs and the segments to remove, so that the rest is within the total.

    Ended nodes' logs go first, from the oldest. Then the longest live ones lose their middles. A
    live log's last segment stays, since it is being written.
    """
    excess = sum(sum(log.values()) for log in sizes.values()) - total
    logs, segments = [], []
    for node_id in sorted(sizes.keys() & ended_at.keys(), key=ended_at.__getitem__):
        if excess > 0:
            logs.append(node_id)
            excess -= sum(sizes[node_id].values())
    by_depth = (
        (min(place + 1, len(log) - place - 0.5), node_id, start)
        for node_id, log in sizes.items()
        if excess > 0 and node_id not in ended_at
        for place, start in enumerate(list(log)[:-1])
    )
    for _, node_id, start in sorted(by_depth, reverse=True):
        if excess > 0:
            segments.append((node_id, start))
            excess -= sizes[node_id][start]
    return logs, segments
