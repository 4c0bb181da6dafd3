"""A short run of the fault suite, with the scheduler's own list as its evidence."""

import os

from tests.systems.batch import machines
from tests.systems.batch.pbs_family import PbsFamily
from tests.systems.batch.user import config_for
from tests.systems.faults.checks import members, nodes, service
from tests.systems.faults.network import REPLICAS, WORKERS, Network, ip_of
from tests.systems.faults.rig import Rig
from tests.systems.faults.schedule import schedule
from tests.systems.faults.schedulers import Local, command_lines
from tests.systems.faults.trial import LIMIT, Trial

_CHECKS = (
    *(members.watches, members.member_reads, service.access, service.composure),
    *(nodes.node_reads, nodes.once, nodes.survival, nodes.no_leaks, nodes.limits, nodes.reasons),
)


class Batch(Local):
    """What the fault suite needs to know of a scheduler."""

    def __init__(self, scheduler):
        self._scheduler, self._bystander, self._listed = scheduler, None, {}

    def config(self, limit, warm):
        shared = f'folder = "{self._scheduler.folder}"'
        main = f"total_nodes = {limit}\nwarm = {warm}"
        return config_for(self._scheduler, cluster=shared, main=main)

    def jobs(self):
        self._listed = listed = self._scheduler.jobs()
        runners = {}
        for pid, words in sorted(command_lines().items(), reverse=True):
            if words[1:3] == ["-m", "watchbill.runner"]:
                # Of a runner and its shim, the runner came first.
                runners[words[words.index("--job-id") + 1]] = pid
        return {job: runners.get(job) for job in listed if job != self._bystander}

    def start_bystander(self, folder):
        name = "wb-elsewhere2-25bf8e-2222-2222222222"
        self._bystander = self._scheduler.submit(name, script="exec sleep 3000")
        return lambda: self._bystander in self._listed


def test_the_promises_hold_under_random_faults(scheduler_class, tmp_path):
    seed, count = int(os.environ.get("SEED", 1)), int(os.environ.get("FAULTS", 15))
    with machines.as_root():
        network, host = Network(), machines.Machine(WORKERS, ip_of(WORKERS), WORKERS)
        machines.name_host(host.ip, host.name)
        # Grid Engine takes calls only from hosts that it knows by name.
        for ip in (host.ip.removesuffix(".2") + ".1", *map(ip_of, REPLICAS)):
            machines.name_host(ip, machines.LOGIN)
        scheduler = scheduler_class(machines.ROOT / "faults", [host], 21000).start()
        if isinstance(scheduler, PbsFamily):  # The replicas are root, and share its name.
            scheduler.qmgr("set server acl_roots = root")
            scheduler.env["PBS_SERVER_HOST_NAME"] = machines.LOGIN_IP
        with Rig(network, tmp_path, Batch(scheduler), limit=LIMIT) as rig:
            trial = Trial(rig.start(), seed)
            trial.inject(schedule(seed), count)
            history = trial.finish()
        scheduler.stop_controller()
    assert not [violation for check in _CHECKS for violation in check(history)][:5]
    assert len(history("fault")) >= count and history("finished")
