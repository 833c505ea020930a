"""Which environment variables are secrets, and how their values are kept out of what we write."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from pytest_dynworkflow.model.text import READABLE

# A shorter value ("1", "true", "none") is a switch, and masking it would garble ordinary text.
SHORTEST_SECRET = 8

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


def spellings(secret: str) -> set[str]:
    """Return the forms that a secret takes in JSON, in JSON inside JSON, in a repr and in a URL."""
    in_url = quote(READABLE.encode(secret), safe="")
    forms = {secret, unquote(secret), in_url, repr(secret)[1:-1]}
    escaped = {secret}
    for _ in range(2):
        escaped = {
            json.dumps(form, ensure_ascii=ascii_only)[1:-1]
            for form in escaped
            for ascii_only in (True, False)
        }
        forms |= escaped
    forms.add(json.dumps(secret)[1:-1].replace("/", "\\/"))
    # A key of many lines is also met line by line, indented or numbered.
    forms.update(line for line in secret.split() if len(line) >= 4 * SHORTEST_SECRET)
    return {form for form in forms if len(form) >= SHORTEST_SECRET}


class Mask:
    """Replaces each secret with `[masked NAME]`. Safe to call while another thread adds."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._labels: dict[str, str] = {}
        self.add(secrets)

    def add(self, secrets: Mapping[str, str]) -> None:
        labels = dict(self._labels)
        for name, secret in secrets.items():
            label = f"[masked {re.sub(r'[^A-Za-z0-9_]', '_', name)}]"
            for form in spellings(secret):
                labels.setdefault(form, label)
        # Longest first, so that a secret that holds another is masked whole.
        self._labels = dict(sorted(labels.items(), key=lambda pair: (-len(pair[0]), pair[0])))

    def __call__(self, text: str) -> str:
        for form, label in self._labels.items():
            if form in text:
                text = text.replace(form, label)
        return text
