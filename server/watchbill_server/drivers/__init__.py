"""The public API for drivers. They are found by entry point, and know nothing of etcd or gRPC."""

from watchbill_server.drivers.interface import (
    NEVER_STARTED,
    Capabilities,
    Driver,
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    QueueLimits,
    QuotaError,
    RefusedError,
    Rendering,
    Site,
    Wait,
)

__all__ = [
    "NEVER_STARTED",
    "Capabilities",
    "Driver",
    "DriverError",
    "Handle",
    "Host",
    "Job",
    "JobState",
    "Observation",
    "QueueLimits",
    "QuotaError",
    "RefusedError",
    "Rendering",
    "Site",
    "Wait",
]
