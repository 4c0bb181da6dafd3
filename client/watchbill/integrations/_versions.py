"""Checks for a framework before it is imported, so that the error says what to install."""

import importlib.metadata
import importlib.util
import re
from typing import NamedTuple


class FrameworkError(ModuleNotFoundError):
    """A framework is missing, or too old."""


class Requirement(NamedTuple):
    module: str
    package: str
    oldest: str

    def check(self) -> None:
        try:
            version = importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            if importlib.util.find_spec(self.module):
                return  # A source tree, whose version is unknown.
            found = "it is not installed"
        else:
            if _numbers(version) >= _numbers(self.oldest):
                return
            found = f"{version} is installed"
        raise FrameworkError(
            f"watchbill needs {self.package} {self.oldest} or newer for this, and {found}. "
            f"Run `pip install '{self.package}>={self.oldest}'`.",
            name=self.module,
        ) from None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


# Before this, a client drops a cancellation that has a reason, and its futures wait for ever.
DASK = Requirement("distributed", "distributed", "2025.3")
JOBMON = Requirement("jobmon.core", "jobmon-core", "3.2")
MARS = Requirement("mars", "pymars", "0.9")
RAY = Requirement("ray", "ray", "2.52")
XORBITS = Requirement("xorbits", "xorbits", "0.3")
