"""Lists the fixes in etcd's changelogs that bear on the service's promises."""

import re
from typing import NamedTuple


class Fix(NamedTuple):
    fault: str
    first_patch: dict[int, int]
    """By minor version of etcd 3. A minor version that is left out began without the fault."""


# Each fix's pull request or advisory in etcd-io/etcd is given beside it.
_FIXES = (
    Fix("members whose data disagree", {5: 3}),  # 13908
    Fix("acknowledged writes lost when a single member crashes", {4: 21, 5: 5}),  # 14424
    Fix("watch events sent twice", {4: 24, 5: 8}),  # 15274
    Fix("watches that go back in time", {4: 25, 5: 8}),  # 15515
    Fix("live leases revoked by a former leader", {4: 31, 5: 13}),  # 17425
    Fix("watch events lost at a compaction", {4: 36, 5: 18}),  # 17612, 19249
    Fix("old events sent to a new watch", {4: 38, 5: 22, 6: 2}),  # 20290
    Fix("revoked leases reported as renewed", {4: 38, 5: 23, 6: 5}),  # 20616
    Fix("stale reads after a pause or a change of leader", {4: 42, 5: 28, 6: 9}),  # 21387, 21421
    Fix("ways around its access checks", {4: 44, 5: 33, 6: 14}),  # 21682, GHSA-xg4h-6gfc-h4m8
)

RECOMMENDED = "3.5.33, 3.6.14"


def unfixed_faults(version: str) -> list[str] | None:
    """Returns the known faults of an etcd version, or None if it is not a supported one."""
    match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version.strip())
    if not match:
        return None
    major, minor, patch = map(int, match.groups())
    if (major, minor) < (3, 4):
        return None
    return [fix.fault for fix in _FIXES if major == 3 and patch < fix.first_patch.get(minor, 0)]
