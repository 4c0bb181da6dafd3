"""Reads what Grid Engine's commands print. Nothing here does I/O."""

import contextlib
import html
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree import ElementTree

from watchbill_server.drivers import DriverError, Handle, Host, JobState, Observation, Wait
from watchbill_server.reasons import NodeReason

Fields = Mapping[str, str]

_UNITS = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
# Codes of qacct's `failed`, from sge_status(5).
_OVER_A_LIMIT = "37"
_HOST_FAILED = {"18", "19", "21"}
_CLOCK_SLACK = 2


class JobRow(NamedTuple):
    job_id: str
    name: str
    state: str


class QueueView(NamedTuple):
    """The Grid Engine queue and resource names behind one of the site's queues."""

    partition: str
    memory_resource: str
    gpu_resource: str

    @property
    def names(self) -> set[str]:
        """Those of Grid Engine's queues, without the hosts that may follow an @."""
        return {one.partition("@")[0] for one in self.partition.split(",")}


def submitted(tag: str, stdout: str) -> Handle | None:
    ids = re.findall(r"(?m)^(\d+)\s*$", stdout)
    return Handle(tag, ids[0]) if len(ids) == 1 else None


def job_rows(stdout: str) -> list[JobRow]:
    """Parses qstat. A job whose entry is malformed still has its row, if its number shows."""
    rows = []
    for text in _entries("qstat", stdout, "job_info", "job_list"):
        job_id, name, state = (
            html.unescape(match[1]) if (match := re.search(f"<{key}>([^<]*)</", text)) else ""
            for key in ("JB_job_number", "JB_name", "state")
        )
        if not job_id:
            raise DriverError(f"qstat listed a job with no number: {text[:200]!r}")
        rows.append(JobRow(job_id, name, state or "unreadable"))
    return rows


def records(stdout: str, id_field: str) -> dict[str, Fields]:
    """Parses `qstat -j` or `qacct -j` into fields by job id. Of repeated ids, the last counts."""
    found: dict[str, Fields] = {}
    for block in re.split(r"(?m)^=+$", stdout):
        pairs = re.findall(
            r"(?m)^(error reason|scheduling info|\w+)(?: +\d+:|:|) +(.*(?:\n .*)*)", block
        )
        fields = {name: "; ".join(re.split(r"\s*\n\s*", text.strip())) for name, text in pairs}
        if id_field in fields:
            found[fields[id_field]] = fields
    return found


def has_tag(details: Fields, tag: str) -> bool:
    return f"watchbill={tag}" in details.get("context", "").split(",")


def observation(handle: Handle, state: str, details: Fields) -> Observation:
    if re.fullmatch("d?E?h?R?(qw|wq|q)", state):
        why = details.get("error reason" if "E" in state else "scheduling info", "")
        if "h" in state and "E" not in state:
            why = "it is on hold"
        message = f"{state}: {why[:500]}" if why else state
        wait = Wait.HOLD if "h" in state or "E" in state else Wait.UNKNOWN
        return Observation(handle, JobState.QUEUED, message, waits_for=wait)
    if re.fullmatch("h?R?[rt]|d[hRrtsST]+", state):
        return Observation(handle, JobState.RUNNING)
    return Observation(handle, JobState.UNKNOWN, state)


def ending(handle: Handle, notes: str, account: Fields | None) -> Observation | None:
    """Decides how a job ended from its script's notes and qacct's record. None if it needs that."""
    noted = dict(re.findall(r"(?m)^(\w+)=(.*)$", notes))
    if "status" in noted and "warned" not in noted:
        return Observation(handle, JobState.ENDED, exit_code=int(parse_amount(noted["status"])))
    if 0 < parse_amount(noted.get("walltime")) <= parse_amount(noted.get("warned")) + _CLOCK_SLACK:
        return Observation(handle, JobState.ENDED, "h_rt was reached", NodeReason.WALLTIME)
    if account is None:
        return None
    failed = " ".join(account.get("failed", "").split())
    code, reason = failed.partition(" ")[0], ""
    if code == _OVER_A_LIMIT:
        too_large = 0 < parse_amount(noted.get("h_vmem")) <= parse_amount(account.get("maxvmem"))
        reason = NodeReason.OUT_OF_MEMORY if too_large else NodeReason.WALLTIME
    elif code in _HOST_FAILED:
        reason = NodeReason.HOST_FAILED
    elif "warned" in noted and (account or not parse_amount(noted.get("h_vmem"))):
        reason = NodeReason.CANCELLED
    return Observation(
        handle, JobState.ENDED, f"failed {failed}" if code.strip("0") else "", reason
    )


def hosts(stdout: str, queues: Mapping[str, QueueView], configs: Mapping[str, str]) -> list[Host]:
    """Parses qhost. `configs` has the output of `qconf -se` for each host that has GPUs."""
    found = (_host(one, queues, configs) for one in _host_elements(stdout))
    return [host for host in found if host]


def hosts_with(stdout: str, resources: set[str]) -> list[str]:
    return [
        host.get("name", "")
        for host in _host_elements(stdout)
        if host.get("name") != "global" and resources & _values(host, "resourcevalue").keys()
    ]


def longest_walltime(stdout: str) -> float | None:
    """Finds the largest h_rt in `qconf -sq`, where some hosts may have a limit of their own."""
    limits = "=".join(re.findall(r"(?m)^h_rt\s+((?:.*\\\n)*.*)", stdout))
    if "INFINITY" in limits.upper():
        return None
    clocks = re.findall(r"(?:^|=)[\s\\]*(\d[\d:]*)", limits)
    parts = (reversed(clock.split(":")) for clock in clocks)
    return max((sum(int(n or 0) * 60**i for i, n in enumerate(p)) for p in parts), default=None)


def _host(
    element: ElementTree.Element, queues: Mapping[str, QueueView], configs: Mapping[str, str]
) -> Host | None:
    name = element.get("name", "")
    instances = {one.get("name", ""): _values(one, "queuevalue") for one in element.iter("queue")}
    views = {q: v for q, v in queues.items() if instances and v.names & {"", *instances}}
    if not views:
        return None
    partitions = {name for view in views.values() for name in view.names}
    ours = [one for queue, one in instances.items() if partitions & {"", queue}]
    # In the state `a` a host is only too busy.
    open_ones = [one for one in ours if not one.get("state_string")]
    left = {key: parse_amount(text) for key, text in _values(element, "resourcevalue").items()}
    facts = _values(element, "hostvalue")
    free_slots = max((_free_slots(one) for one in open_ones), default=0)
    memory = parse_amount(facts.get("mem_total"))
    memory_left = [left[v.memory_resource] for v in views.values() if v.memory_resource in left]
    free_memory = min(memory_left, default=max(memory - parse_amount(facts.get("mem_used")), 0))
    gpu = next((v.gpu_resource for v in views.values() if v.gpu_resource in left), "")
    capacity = re.search(rf"[\s,]{re.escape(gpu)}=(\d+)", configs.get(name, "")) if gpu else None
    free_gpus = math.floor(left.get(gpu, 0) + 1e-4)
    return Host(
        name=name,
        queues=tuple(sorted(views)),
        total_cpu=max(parse_amount(one.get("slots")) for one in ours),
        free_cpu=min(free_slots, left.get("slots", math.inf)),
        total_memory_bytes=int(max(memory, free_memory)),
        free_memory_bytes=int(free_memory) if open_ones else 0,
        total_gpus=max(int(capacity[1]) if capacity else 0, free_gpus),
        free_gpus=free_gpus if open_ones else 0,
        available=any(one.get("state_string", "") in ("", "a") for one in ours),
        scheduler_state=",".join(sorted({one.get("state_string", "") for one in ours} - {""})),
    )


def _free_slots(instance: Fields) -> float:
    taken = parse_amount(instance.get("slots_used")) + parse_amount(instance.get("slots_resv"))
    return max(parse_amount(instance.get("slots")) - taken, 0)


def _values(element: ElementTree.Element, kind: str) -> dict[str, str]:
    return {one.get("name", ""): (one.text or "").strip() for one in element.findall(kind)}


def parse_amount(text: str | None) -> float:
    """Parses a number, with or without a unit. Anything else gives 0."""
    match = re.fullmatch(r"(\d+\.?\d*)([kmgtKMGT]?)B?", text or "")
    return float(match[1]) * _UNITS.get(match[2], 1) if match else 0


def _host_elements(stdout: str) -> Iterator[ElementTree.Element]:
    for text in _entries("qhost", stdout, "qhost", "host"):
        with contextlib.suppress(ElementTree.ParseError):
            # Some releases print control characters as they are.
            yield ElementTree.fromstring(re.sub(r"[\0-\10\13-\37]", "", text))


def _entries(program: str, stdout: str, root: str, entry: str) -> list[str]:
    """Splits an XML listing, so that a malformed entry harms no other. Raises if cut short."""
    # qstat nests one job_info in another.
    opened = len(re.findall(rf"<{root}\b[^>]*(?<!/)>", stdout))
    if not opened or opened != stdout.count(f"</{root}>"):
        raise DriverError(f"{program} did not print its whole list: {stdout.strip()[:200]!r}")
    return re.split(rf"(?=<{entry}[\s>])", stdout.rpartition(f"</{root}>")[0])[1:]
