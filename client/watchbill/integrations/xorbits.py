"""Gives Xorbits the cluster back end `watchbill`. Name this module in `third_party_modules`."""

# ruff: noqa: E402

from watchbill.integrations import _versions

_versions.XORBITS.check()

import xoscar
from xorbits._mars.services import cluster

from watchbill.integrations._mars import Framework, register

register(Framework(xoscar, cluster))
