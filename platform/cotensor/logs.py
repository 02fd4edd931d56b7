"""The logs of the long-running commands: one JSON object a line, on stderr."""

import json
import logging
import os
from datetime import UTC, datetime

from cotensor_world.errors import InputError, excerpt, suggest

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_LEVELS = ("debug", "info", "warning", "error")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure() -> None:
    """Other libraries are heard only when they warn."""
    if (level := os.environ.get("COTENSOR_LOG_LEVEL", "").lower() or "info") not in _LEVELS:
        raise InputError(f"COTENSOR_LOG_LEVEL is {excerpt(level)}", suggest(level, _LEVELS))
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("cotensor").setLevel(level.upper())
    logging.captureWarnings(True)
