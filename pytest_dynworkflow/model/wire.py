"""The wire format: this package's dataclasses as JSON, for other processes of the same version."""

import base64
import dataclasses
import json
from operator import attrgetter
from typing import Any

from pytest_dynworkflow.model import answers, calls, edits, messages, outcome, run

# A key that no JSON Schema or pytest report uses.
_TAG = "\0"
_CLASSES = {
    name: value
    for module in (answers, calls, edits, messages, outcome, run)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}
_FIELDS: dict[type, list[str]] = {
    cls: [field.name for field in dataclasses.fields(cls)] for cls in _CLASSES.values()
}
_GETTERS = {cls: attrgetter("__class__.__name__", *names) for cls, names in _FIELDS.items()}


def _plain(value: object) -> object:
    if getter := _GETTERS.get(type(value)):
        return {_TAG: getter(value)}
    if isinstance(value, bytes):
        return {_TAG: ["bytes", base64.b64encode(value).decode("ascii")]}
    return str(value)  # such as an object given to record_property


def _revived(value: dict[str, Any]) -> object:
    if _TAG not in value:
        return value
    if isinstance(value[_TAG], str):  # for a class with no fields, its getter gives the name alone
        return _CLASSES[value[_TAG]]()
    name, *fields = value[_TAG]
    if name == "bytes":
        return base64.b64decode(fields[0])
    return _CLASSES[name](*fields)


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False)
_DECODER = json.JSONDecoder(object_hook=_revived)


def encode(value: object) -> str:
    """Return the value as one line of ASCII."""
    return _ENCODER.encode(value)


def decode(text: str) -> Any:
    return _DECODER.decode(text)


LAYOUT = repr(sorted((cls.__name__, names) for cls, names in _FIELDS.items()))
"""Text that was encoded under another layout must not be decoded."""
