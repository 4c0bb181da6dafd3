"""What happened, as lines of JSON: one file a writer, timed by the machine's monotonic clock."""

import dataclasses
import json
import math
import os
import time
from collections import defaultdict
from types import SimpleNamespace

from watchbill import WatchbillError


class Recorder:
    def __init__(self, folder, who):
        self.who = who
        self._path = folder / f"{who}.jsonl"

    def note(self, kind, **about):
        line = json.dumps({"kind": kind, "at": time.monotonic(), **about}, default=_plain)
        with self._path.open("a") as file:
            file.write(line + "\n")

    async def call(self, kind, call, **about):
        """Gives the call's result, or None. Its start is noted first, since we may be killed."""
        number = os.urandom(6).hex()
        self.note(kind, call=number, **about)
        try:
            result = await call
        except WatchbillError as error:
            failure = {"error": error.reason, "code": error.code, "message": str(error)}
            self.note("answer", call=number, node_id=error.node_id, **failure)
            return None
        self.note("answer", call=number, result=result)
        return result


def _plain(value):
    return vars(value) if dataclasses.is_dataclass(value) else str(value)


class History:
    """Events by kind, in order of time.

    A call also has `until`, which is infinite if it had no answer, and a `result` or an `error`.
    """

    def __init__(self, folder):
        self._folder = folder
        self._offsets = defaultdict(int)
        self._events = defaultdict(list)
        self._calls = {}

    def __call__(self, *kinds):
        return sorted((e for kind in kinds for e in self._events[kind]), key=lambda e: e.at)

    def results(self, *kinds):
        return [call for call in self(*kinds) if call.until < math.inf and not call.error]

    def errors(self):
        return [call for call in self._calls.values() if call.error]

    def read(self):
        """Takes in what has been written since. Other files may be ahead of one read earlier."""
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file.read().split(b"\n")[:-1]:
                    self._offsets[path] += len(line) + 1
                    self._add(path.stem, json.loads(line, object_hook=_event))
        return self

    def _add(self, who, event):
        if event.kind == "answer":
            answer = {k: v for k, v in vars(event).items() if k not in ("kind", "at")}
            vars(self._calls[event.call]).update(answer, until=event.at)
            return
        event.who = who
        self._events[event.kind].append(event)
        if hasattr(event, "call"):
            vars(event).update(until=math.inf, result=None, error="", node_id="")
            self._calls[event.call] = event


def _event(fields):
    return SimpleNamespace(**fields)
