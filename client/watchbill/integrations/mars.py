"""Gives Mars the cluster back end `watchbill`. Mars imports this by itself."""

# ruff: noqa: E402

from watchbill.integrations import _versions

_versions.MARS.check()

from mars import oscar
from mars.services import cluster

from watchbill.integrations._mars import Framework, register

register(Framework(oscar, cluster))


def init() -> None:
    """The entry point that Mars calls. Importing this module has done the work."""
