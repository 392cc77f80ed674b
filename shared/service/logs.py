"""The service's log: lines of text, or one JSON object a line."""

import json
import logging
import re
from datetime import UTC, datetime


def set_up_logging(level: str, form: str, role: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(role) if form == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("gunicorn.error").addFilter(_divert)


def _divert(record: logging.LogRecord) -> bool:
    """gunicorn gives its logger a handler and a format of its own, once it starts.

    It also quotes the address of a request that fails, and the webhook's address holds its token.
    """
    record.msg, record.args = re.sub(r"token=\S*", "token=...", record.getMessage()), None
    logging.getLogger().handle(record)
    return False


class _Json(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "role": self._role,
            "logger": record.name,
            "thread": record.threadName,
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)
