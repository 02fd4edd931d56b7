"""The base of every value that is stored or sent, and the hash that names such values."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


def digest(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


class Value(BaseModel):
    """Frozen, closed, and the same after a trip through JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True)

    def content_hash(self) -> str:
        """Independent of key order and of fields left at their default, so a new field keeps old hashes."""
        return digest(json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True))
