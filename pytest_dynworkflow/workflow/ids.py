"""Item ids: readable, safe to paste, and made from the value alone."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from pytest_dynworkflow.model.digests import digest

_MAX_PATH = 160
_MAX_LABEL = 60
_LABEL_KEYS = ("id", "key", "name", "path", "file", "url", "title")
# pytest splits node ids at `::`, `*` stands for items yet to be made, and `~` counts repeats.
_AWKWARD = re.compile(r"::|^\*$|~\d+$|^\s|\s$|##\[")


def item_id(value: str) -> str:
    """The id for a value given as JSON text."""
    data = json.loads(value)
    if isinstance(data, str):
        if 0 < len(data) <= _MAX_PATH and data.isprintable() and not _AWKWARD.search(data):
            return data
    elif not isinstance(data, list | dict) and len(value) <= _MAX_LABEL:
        return value
    mark = digest(json.dumps(data, sort_keys=True))[:8]
    label = re.sub(r"[^\w./:-]+|::+", "_", _label(data)[:_MAX_LABEL]).strip("_")
    return f"{label}-{mark}" if label else mark


def listed_ids(values: Sequence[str]) -> list[str]:
    """Ids for a whole source at once. A record whose key is unique in it goes by that key."""
    keys = [_key(value) for value in values]
    uses = Counter(keys)
    ids = {
        value: item_id(json.dumps(key) if key is not None and uses[key] == 1 else value)
        for value, key in zip(values, keys, strict=True)
    }
    # Values that differ and read alike, as 1 and "1" do, must not be told apart by their order.
    alike = Counter(ids.values())
    return [
        ids[value] if alike[ids[value]] == 1 else f"{ids[value]}-{digest(value)[:8]}"
        for value in values
    ]


def item_name(step: str, id: str | None, variant: str) -> str:
    parts = [part for part in (id, variant) if part]
    return f"{step}[{'-'.join(parts)}]" if parts else step


class Repeats:
    """Tells equal values of one step apart: `a`, `a~2`, `a~3`."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def unique(self, id: str) -> str:
        self._seen[id] += 1
        count = self._seen[id]
        return id if count == 1 else f"{id}~{count}"


def _key(value: str) -> str | int | None:
    data = json.loads(value) if value.startswith("{") else {}
    return next(
        (data[k] for k in ("id", "key", "name") if isinstance(data.get(k), str | int)), None
    )


def _label(data: object) -> str:
    if isinstance(data, dict):
        key = next((key for key in _LABEL_KEYS if isinstance(data.get(key), str | int)), None)
        if key is None:
            return _label([data[name] for name in sorted(data)])
        line = data.get("line") if key in ("path", "file") else None
        return f"{data[key]}:{line}" if isinstance(line, int) else str(data[key])
    if isinstance(data, list):
        return "-".join(str(part) for part in data[:3] if isinstance(part, str | int))
    return str(data)
