"""The YARN driver."""

from watchbill_server.drivers.yarn.driver import YarnDriver

__all__ = ["YarnDriver"]
