"""Each check catches a service whose mechanism for that promise has been broken."""

import itertools

import pytest

from tests.systems.faults.checks import apps, events, members, nodes, service, sets
from tests.systems.faults.network import ETCD, REPLICAS
from tests.systems.faults.schedule import Fault
from tests.systems.faults.trial import LIMIT, Trial

_MOST_FAULTS = 60
_CALM = [Fault("compact", (), 0, pause=2)]
_CUT_OFF = [Fault("partition", ((replica,), ETCD), 6, pause=4) for replica in REPLICAS]
_KILLS = [Fault("kill", (replica,), 0, pause=3) for replica in REPLICAS]
_CASES = [
    ("unknown_reads_as_empty", _CUT_OFF, members.watches, "lacks a member that never left"),
    ("reads_trust_the_mirror", _CUT_OFF, members.member_reads, "a read"),
    ("reads_trust_the_mirror", _CUT_OFF, nodes.node_reads, "is behind"),
    ("request_ids_are_ignored", _CALM, nodes.once, "several nodes"),
    ("claims_bind_nothing", _CALM, nodes.once, "started 2 times"),
    ("releases_only_change_records", _CALM, sets.all_or_nothing, "ran on"),
    ("old_attempts_run_on", _CALM, sets.attempts, "an earlier attempt ran"),
    ("nothing_is_restarted", _CALM, sets.attempts, "was not restarted"),
    ("ready_nodes_are_replaced", _CALM, apps.each_step_once, "for a count of"),
    ("old_versions_pass_for_new", _CALM, apps.counts, "of its count"),
    ("down_waits_for_nothing", _CALM, apps.down_leaves_nothing, "ran on"),
    ("successors_forget_jobs", _KILLS, nodes.survival, "stopped unasked"),
    ("releases_only_change_records", _CALM, nodes.no_leaks, "ran on"),
    ("any_runner_is_taken_for_ours", _CALM, nodes.no_leaks, "another installation"),
    ("totals_are_not_counted", _CALM, nodes.limits, "more than"),
    ("cursors_repeat_their_event", _CALM, events.events, "an event twice"),
    ("waits_go_unexplained", _CALM, nodes.reasons, "does not say why"),
    ("last_words_are_dropped", _CALM, nodes.reasons, "log"),
    ("any_token_will_do", _CALM, service.access, "was answered"),
]


@pytest.mark.parametrize(
    ("sabotage", "faults", "check", "words"),
    _CASES,
    ids=[f"{check.__name__}-{sabotage}" for sabotage, _, check, _ in _CASES],
)
def test_a_check_catches(start_rig, sabotage, faults, check, words):
    trial = Trial(start_rig(sabotage=sabotage, limit=LIMIT), seed=1)

    def is_caught():
        return any(words in violation for violation in check(trial.history.read()))

    trial.inject(
        itertools.takewhile(lambda _: not is_caught(), itertools.cycle(faults)), _MOST_FAULTS
    )
    assert is_caught()


def test_a_check_catches_a_frozen_member_that_stays(start_rig):
    trial = Trial(start_rig(sabotage="pings_are_taken_for_granted", limit=LIMIT), seed=1)
    trial.end_the_traffic()
    trial.freeze_the_members()
    assert any("frozen members" in one for one in members.watches(trial.history.read()))
