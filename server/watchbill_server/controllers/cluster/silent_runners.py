"""Decides what becomes of a node whose runner has no stream to any replica."""

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from watchbill._shared.values import format_duration
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord
from watchbill_server.scheduling import warm_slots
from watchbill_server.store.state import State, cluster_of

FAILOVER_GRACE = 15.0
"""Seconds that runners get to find another replica, after any has come or gone."""
_UNLIST_AFTER = 6.0
"""Longer than the runners' probe interval, so that an outage is seen before anyone is unlisted."""
_FEWEST_IN_OUTAGE = 3


@dataclass(frozen=True)
class Silence:
    """How long one runner has been silent, and what else is known."""

    seconds: float
    seconds_alone: float
    """Less the time during outages."""
    is_outage: bool
    is_failover: bool


def is_counted(record: NodeRecord) -> bool:
    """Whether its runner counts for `is_outage`. That of a stopping node may rightly be gone."""
    return bool(record.runner_id) and record.node.state != node_state.STOPPING


def is_outage(silent: int, claimed: int) -> bool:
    """Whether so many of a cluster's runners are silent that the network is the likely cause."""
    return silent >= _FEWEST_IN_OUTAGE and silent * 2 > claimed


def after_silence(
    record: NodeRecord,
    job: JobRecord,
    silence: Silence | None,
    lost_after: float,
    give_up_after: float,
    now: float,
) -> NodeRecord:
    """Returns the node unlisted, stopped or listed again. No `silence` means connected."""
    if silence is None:
        return _listed_as(record, NodeRecord.LISTING_NORMAL)
    has_called = bool(record.runner_id)
    if not silence.is_outage and silence.seconds_alone > lost_after:
        return node_state.stop(record, lost(has_called, lost_after), now)
    if silence.seconds > (longest := max(give_up_after, lost_after)):
        return node_state.stop(record, lost(has_called, longest, "give_up_after"), now)
    if not has_called or silence.is_failover or silence.seconds <= _UNLIST_AFTER:
        return record
    if warm_slots.is_unanswered(record, job):
        return node_state.revoke_claim(record)
    if silence.is_outage:
        return _listed_as(record, record.listing or NodeRecord.LISTING_STALE)
    if silence.seconds_alone > _UNLIST_AFTER:
        return _listed_as(record, NodeRecord.LISTING_REMOVED)
    return record


def lost(has_called: bool, seconds: float, setting: str = "lost_after") -> Cause:
    span = f"{format_duration(seconds)} ({setting})"
    if has_called:
        return Cause(
            reason=NodeReason.LOST, message=f"Its runner was silent for {span}. Check its host."
        )
    return Cause(
        reason=NodeReason.LOST,
        message=f"Its job ran for {span} and its runner never called. "
        "Check that its host can reach the address that the service advertises.",
    )


def warnings(state: State) -> Iterator[str]:
    rows = (row for group in state.stale_nodes_by_group.groups.values() for row in group.values())
    for cluster, count in sorted(Counter(cluster_of(row.value.node.queue) for row in rows).items()):
        yield (
            f"Most runners of the cluster {cluster} are silent ({count}), as in a network fault. "
            "Their nodes stay listed, in stale lists, and are lost at give_up_after. "
            "Check their hosts, or release them."
        )


def _listed_as(record: NodeRecord, listing: NodeRecord.Listing.ValueType) -> NodeRecord:
    if record.listing == listing:
        return record
    changed = copy.copy(record)
    changed.listing = listing
    return changed
