"""A real service for tests: `with Service() as service`, or the fixture `watchbill_service`."""

from watchbill_server.testing.service import Service

__all__ = ["Service"]
