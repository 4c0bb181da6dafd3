"""The files through which runners and the service reach each other when no call does.

Calls block, as a network disk may.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from watchbill.runner.v1.runner_pb2 import FinalReport
from watchbill_server.util.files import write_private

_LARGEST_REPORT = 2**18


class SharedFolder:
    """No name here starts with a tag, so a driver's clean-up leaves these files alone."""

    def __init__(self, folder: Path, tag_prefix: str) -> None:
        self._folder, self._prefix = folder, tag_prefix
        self.address_file = folder / f"service.{tag_prefix}addresses.json"
        self.logs = folder / f"logs.{tag_prefix.rstrip('-')}"
        self._reports: dict[str, FinalReport] = {}
        """By file name. A file never changes, so it is read once."""

    def report_prefix(self, tag: str) -> str:
        return f"{self._folder}/report.{tag}."

    def publish(self, addresses: Sequence[str]) -> None:
        """Writes the address file, or removes it if there are no addresses. Raises OSError."""
        if addresses:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            content = {"server": addresses[0], "replicas": addresses[1:]}
            write_private(self.address_file, json.dumps(content))
        else:
            with contextlib.suppress(OSError):
                self.address_file.unlink()

    def final_reports(self) -> dict[str, list[FinalReport]]:
        """Returns each runner's latest report, by its job's tag."""
        reports, latest = {}, {}
        for name in sorted(self.report_names()):
            with contextlib.suppress(OSError, ValueError, DecodeError):
                _, tag, runner_id, _ = name.split(".")
                reports[name] = latest[tag, runner_id] = self._reports.get(name) or self._read(name)
        self._reports = reports
        by_tag: dict[str, list[FinalReport]] = {}
        for (tag, _), report in latest.items():
            by_tag.setdefault(tag, []).append(report)
        return by_tag

    def report_names(self) -> dict[str, str]:
        """Returns the name of each report's file, whole or not, with its job's tag."""
        ours = f"report.{self._prefix}"
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)
            return {name: name.split(".")[1] for name in names if name.startswith(ours)}
        return {}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()

    def _read(self, name: str) -> FinalReport:
        with (self._folder / name).open("rb") as file:
            return FinalReport.FromString(file.read(_LARGEST_REPORT))
