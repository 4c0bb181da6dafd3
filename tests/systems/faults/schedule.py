"""Turns a seed into an endless schedule of faults. It does no I/O."""

import random
from typing import NamedTuple

from tests.systems.faults.network import CLIENTS, ETCD, HOSTS, REPLICAS, WORKERS
from tests.systems.faults.traps import STEPS, WRITES

AGENTS = ("agent0", "agent1")
CONTROLLER = "slurmctld"
SLURM_COMMANDS = ("sbatch", "squeue", "scancel")
_MEAN_PAUSE = 0.7
_PAST_A_LEASE = 13
_LONG_ONES = 0.15


class Fault(NamedTuple):
    kind: str
    targets: tuple
    seconds: float
    pause: float = 0
    """Seconds between the start of the fault before and its own."""


def _one_of(*groups):
    return lambda choices: tuple(choices.choice(group) for group in groups)


def _link(choices):
    """Two sides that talk to each other."""
    replica, member = (choices.choice(REPLICAS),), (choices.choice(ETCD),)
    caller = (choices.choice((*CLIENTS, WORKERS)),)
    sides = choices.choice(
        [(replica, ETCD), (replica, member), (member, ETCD), (caller, replica), (caller, REPLICAS)]
    )
    return tuple(choices.sample(sides, 2))


def _isolation(choices):
    return (choices.choice(HOSTS),), HOSTS


def _split(choices):
    side = tuple(choices.choice(group) for group in (ETCD, REPLICAS, CLIENTS))
    return side, tuple(host for host in HOSTS if host not in side)


def _outage(choices):
    """etcd loses its quorum, or every replica loses etcd."""
    return choices.choice([ETCD, REPLICAS]), ETCD


def _replies(choices):
    replica = (choices.choice(REPLICAS),)
    return choices.choice([(ETCD, replica), (replica, CLIENTS), (replica, (WORKERS,))])


def _any_runner(choices):
    return (choices.randrange(1000),)


MENU = [
    (4, "kill", _one_of(REPLICAS)),
    (3, "restart", _one_of(REPLICAS)),
    (5, "freeze", _one_of(REPLICAS)),
    (3, "kill", _one_of(ETCD)),
    (2, "restart", _one_of(ETCD)),
    (3, "freeze", _one_of(ETCD)),
    (2, "kill", _one_of(CLIENTS)),
    (3, "freeze", _one_of(CLIENTS)),
    (4, "kill_runner", _any_runner),
    (4, "freeze_runner", _any_runner),
    (6, "partition", _link),
    (2, "partition", _isolation),
    (2, "partition", _split),
    (2, "partition", _outage),
    (6, "cut_one_way", _link),
    (5, "reset", _link),
    (6, "lose_replies", _replies),
    (5, "compact", _one_of()),
    (2, "end_lease", _one_of(range(3))),
    (8, "crash_after", _one_of(STEPS)),
    (3, "freeze_after", _one_of(STEPS)),
    (3, "freeze_before", _one_of((*WRITES, "assign"))),
    (8, "lose_answer", _one_of((*WRITES, "submit"))),
    (5, "land_late", _one_of(WRITES)),
    (3, "time_out", _one_of(WRITES)),
]
POOL_MENU = [
    *MENU,
    (10, "kill", _one_of(AGENTS)),
    (8, "restart", _one_of(AGENTS)),
    (10, "freeze", _one_of(AGENTS)),
    (12, "reboot", _one_of(AGENTS)),
]
SLURM_MENU = [
    *MENU,
    (4, "kill_controller", _one_of((CONTROLLER,))),
    (3, "restart", _one_of((CONTROLLER,))),
    (6, "freeze", _one_of((CONTROLLER,))),
    (7, "fail_command", _one_of(SLURM_COMMANDS)),
    (7, "spoil_answer", _one_of(SLURM_COMMANDS)),
    (7, "slow_command", _one_of(SLURM_COMMANDS)),
    (8, "preempt", _any_runner),
    (3, "lose_folder", _one_of(("folder",))),
]


def schedule(seed, menu=MENU):
    choices = random.Random(seed)
    while True:
        [(_, kind, choose)] = choices.choices(menu, [weight for weight, *_ in menu])
        seconds = _PAST_A_LEASE if choices.random() < _LONG_ONES else choices.uniform(0.2, 4)
        yield Fault(kind, choose(choices), seconds, choices.expovariate(1 / _MEAN_PAUSE))
