"""A value with a secret is sealed, in whichever form it holds it. Every value here is made up."""

import json
import zlib
from contextlib import closing

import pytest

from pytest_dynworkflow.journal.redaction import SEALED, Redactor
from pytest_dynworkflow.journal.snapshots import SnapshotTable
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.landing import encoding
from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import EXACT_BYTES, EXACT_TEXT
from pytest_dynworkflow.project.snapshot import Snapshot

SECRET = 'mäde"up\\€-value\nsecond line'


def as_logged(content):
    return encoding.pack({"contents": [encoding.bytes_to_json(content)]})


FORMS = {
    "plain": SECRET.encode(),
    "json twice": json.dumps(json.dumps(SECRET)).encode(),
    "added lines": "".join(f"+{line}\n" for line in SECRET.splitlines()).encode(),
    "patch as text": EXACT_TEXT.encode(EXACT_BYTES.decode(SECRET.encode("cp1252"))),
    "compressed": zlib.compress(b"path/" * 20 + SECRET.encode(), 1),
    "logged json": as_logged(json.dumps(SECRET, ensure_ascii=False).encode()),
    **{name: as_logged(SECRET.encode(name)) for name in ("utf-8", "utf-16", "utf-16-be", "cp1252")},
    **{f"base64 {n}": wire.encode(b"x" * n + SECRET.encode() + b"y").encode() for n in range(3)},
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_a_value_comes_back_only_with_its_secret(data):
    sealed = Redactor(Mask({"KEY": SECRET})).seal(data)
    assert sealed.startswith(SEALED)
    assert Redactor(Mask({"OTHER_KEY": "another-value", "RENAMED": SECRET})).unseal(sealed) == data
    assert Redactor(Mask({"KEY": "another-value"})).unseal(sealed) == sealed


def test_a_damaged_value_is_not_restored():
    redactor = Redactor(Mask({"KEY": SECRET}))
    sealed = redactor.redact(SECRET.encode())
    for at in range(len(sealed) - 4):
        damaged = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
        assert redactor.restore(damaged) in (None, SECRET.encode())


@pytest.mark.parametrize(
    "data", [b"GIT binary patch\ndelta 5\nzzzzzzzz\n", b"\x78\x01 no zlib", b"[sealed] by hand"]
)
def test_what_only_looks_encoded_is_stored_as_it_is(data):
    redactor = Redactor(Mask({"KEY": SECRET}))
    assert redactor.unseal(redactor.seal(data)) == redactor.seal(data) == data


def test_a_snapshot_can_be_saved_again_once_a_name_in_it_is_no_secret(tmp_path):
    snapshot = Snapshot({"docs/postgres.md": "0" * 40})
    for secrets in ({"DB_PASSWORD": "postgres"}, {}):
        with closing(Journal.open(tmp_path / "journal", mask=Mask(secrets))) as journal:
            table = SnapshotTable(journal)
            assert table.get(table.put(snapshot)).ids == snapshot.ids
