"""Which variables are secrets, and how their values are kept out of what we write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pytest_dynworkflow.model.encodings import byte_forms, contents, in_files, spellings

# A shorter value ("1", "true", "none") is a switch, and masking it would garble ordinary text.
SHORTEST_SECRET = 8
# pytest shortens values, to `'sk-12345...6789'` or to what differs. These lengths count as a part
# of a secret: anywhere, and for its start or end next to such a cut.
_SHORTEST_PART = 16
_SHORTEST_END = 4
_ELLIPSIS = re.compile(r"\.\.\.")

_SECRET_NAME = re.compile(
    r"(?:SECRETS?|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|PRIVATE|SECRET)KEY)"
    r"(?![A-Z])|(?<![A-Z])(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|JWT|DSN|WEBHOOK)(?![A-Z])"
    r"|_PWD$|CONNECTION_STRING|_HEADERS$"
)
# These say where a secret is or how it is used, as in SSH_AUTH_SOCK and GIT_CONFIG_KEY_0.
_ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER|HOST|DOMAIN|ENABLED)$"
    r"|^GIT_CONFIG_KEY_|^GOOGLE_APPLICATION_CREDENTIALS$"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")


def secret_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the secret-looking variables, and the password of each other that holds a URL."""
    secrets = {}
    for name, value in environ.items():
        upper = name.upper()
        if _SECRET_NAME.search(upper) and not _ABOUT_A_SECRET.search(upper):
            secret = value.strip()
        else:
            in_url = _URL_PASSWORD.search(value)
            secret = in_url[1] if in_url else ""
        if len(secret) >= SHORTEST_SECRET:
            secrets[name] = secret
    return secrets


class Mask:
    """A set of secrets, which replaces each one in a text with `[masked NAME]`.

    It is safe to use while another thread adds to it.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.secrets: dict[str, str] = {}
        """The name of each secret, by its value."""
        self._spellings: dict[str, str] = {}
        self._byte_forms: list[tuple[bytes, str]] = []
        self.add(secrets)

    def add(self, secrets: Mapping[str, str]) -> None:
        """Add secrets, given by name. A value that is known already keeps its first name."""
        for name, secret in sorted(secrets.items()):
            if secret in self.secrets:
                continue
            self.secrets = self.secrets | {secret: re.sub(r"[^A-Za-z0-9_]", "_", name)}
            forms = [form for form in spellings(secret) if len(form) >= SHORTEST_SECRET]
            pairs = (dict.fromkeys(forms, secret) | self._spellings).items()
            # Longest first, so that a secret that holds another is masked whole.
            self._spellings = dict(sorted(pairs, key=lambda pair: (-len(pair[0]), pair[0])))
            encoded = [form for form in byte_forms(secret) if len(form) >= SHORTEST_SECRET]
            self._byte_forms = [*self._byte_forms, *((form, secret) for form in encoded)]

    def __call__(self, text: str) -> str:
        for form, secret in self._spellings.items():
            if form in text:
                text = text.replace(form, self._label(secret))
        return text

    def in_file(self, data: bytes) -> bytes:
        """Mask a file's content, whatever its encoding."""
        found = self.secrets_in(data)
        for form, secret in self._spellings.items():
            if secret not in found:
                continue
            label = self._label(secret)
            for encoding in ("utf-16-le", "utf-16-be"):
                with suppress(UnicodeError):
                    data = data.replace(form.encode(encoding), label.encode(encoding))
            for encoded in in_files(form):
                data = data.replace(encoded, label.encode("ascii"))
        return data

    def with_parts(self, text: str) -> str:
        """Mask secrets, and also what is left of them in a text that pytest has shortened."""
        text = self(text)
        pieces: list[str] = []
        position = 0
        for start, end, secret in sorted(self._parts_in(text)):
            if start >= position:
                pieces += text[position:start], self._label(secret)
            position = max(position, end)
        return "".join([*pieces, text[position:]])

    def secrets_in(self, data: bytes) -> set[str]:
        """Return the secrets that the data holds, in any of the encodings that we store."""
        if not self.secrets:
            return set()
        return {
            secret
            for content in contents(data)
            for form, secret in self._byte_forms
            if form in content
        }

    def secrets_partly_in(self, text: str) -> set[str]:
        """Return the secrets of which the text holds a part, or the whole."""
        return {secret for _, _, secret in self._parts_in(text)}

    def _parts_in(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield the start and end of each part of a secret, with that secret."""
        cuts = [match.span() for match in _ELLIPSIS.finditer(text)]
        for form, secret in self._spellings.items():
            spans = _shared_runs(text, form)
            for cut in cuts:
                spans.update(_parts_at_cut(text, form, *cut))
            for start, end in spans:
                yield start, end, secret

    def _label(self, secret: str) -> str:
        return f"[masked {self.secrets[secret]}]"


def _shared_runs(text: str, form: str) -> set[tuple[int, int]]:
    """Return the spans of the text that are a long stretch of the form, or all of it."""
    # Any stretch of that length holds one of these probes.
    step = _SHORTEST_PART // 2
    spans = set()
    for offset in range(0, len(form) - step + 1, step):
        probe = form[offset : offset + step]
        at = text.find(probe)
        while at >= 0:
            before = _common_length(text[max(at - offset, 0) : at][::-1], form[:offset][::-1])
            after = _common_length(text[at : at + len(form)], form[offset:])
            if before + after >= min(_SHORTEST_PART, len(form)):
                spans.add((at - before, at + after))
            at = text.find(probe, at + after)
    return spans


def _parts_at_cut(text: str, form: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the spans on either side of a cut that hold a short stretch of the form."""
    first = start
    while first > 0 and text[first - 1 : start] in form:
        first -= 1
    if _gives_away(text[first:start], form):
        yield first, start
    last = end
    while last < len(text) and text[end : last + 1] in form:
        last += 1
    if _gives_away(text[end:last], form):
        yield end, last


def _gives_away(part: str, form: str) -> bool:
    if form.startswith(part) or form.endswith(part):
        return len(part) >= _SHORTEST_END
    return len(part) >= SHORTEST_SECRET


def _common_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (of characters, not of paths)
