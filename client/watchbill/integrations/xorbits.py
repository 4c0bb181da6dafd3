"""Gives Xorbits the cluster back end `watchbill`. Name this module in `third_party_modules`."""

import xoscar
from xorbits._mars.services import cluster

from watchbill.integrations._mars import Framework, register

register(Framework(xoscar, cluster))
