"""Formats the service's log, as text or as JSON lines."""

import logging
import shlex
from datetime import datetime, timezone
from typing import Any

from pythonjsonlogger.json import JsonFormatter

_IDS = ("app", "node_id", "request_id", "job_id", "token_name")
"""What a line may be about. Each is given to `logging` in `extra`."""


def log_to_stderr(*, as_json: bool, level: str = "info") -> None:
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)s %(message)s", "%F %T")
    handler.setFormatter(_Json() if as_json else text)
    handler.addFilter(_is_worth_logging)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("watchbill_server").setLevel(level.upper())
    # Whoever starts the service waits for the line that says where it serves.
    logging.getLogger("watchbill_server.replica.main").setLevel(logging.INFO)
    # It warns of every malformed request, which anyone could use to fill the log.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback if a caller leaves just as its call's status is being sent."""
    error = record.exc_info and record.exc_info[1]
    return not (record.name.startswith("grpc") and type(error).__name__ == "ExecuteBatchError")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = (f"{name}={shlex.quote(value)}" for name, value in _ids(record).items())
        return " ".join([super().formatMessage(record), *ids])


class _Json(JsonFormatter):
    def add_fields(self, line: dict[str, Any], record: logging.LogRecord, extra: Any) -> None:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        line["time"] = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        line.update(level=record.levelname.lower(), message=record.getMessage(), **_ids(record))
        if record.exc_info:
            line["traceback"] = extra["exc_info"]


def _ids(record: logging.LogRecord) -> dict[str, str]:
    return {name: value for name in _IDS if (value := getattr(record, name, ""))}
