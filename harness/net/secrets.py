"""What `{{secret.NAME}}` and `{{var.NAME}}` read, at call time. Nothing else is reachable."""

import base64
import json
import os
import re
from urllib.parse import quote, quote_plus

from harness import conf, values
from harness.errors import ErrorType, Failure
from harness.values import Json

HIDDEN = "[SECRET]"
_SHORTEST_HIDDEN = 4  # shorter text turns up in ordinary data by chance


class Variables:
    def __getitem__(self, name: str) -> str:
        try:
            return os.environ[f"BIZBUDDY_VAR_{name}"]
        except KeyError:
            raise _Unset(f"the variable {name} is not set: set BIZBUDDY_VAR_{name}") from None


class _Unset(Failure):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorType.INTERNAL, message)


VARIABLES = Variables()


class Secrets:
    """The secrets of one call. It remembers those that it gave out, to hide any that return."""

    __slots__ = ("used",)

    def __init__(self) -> None:
        self.used: list[str] = []

    def __getitem__(self, name: str) -> str:
        value = os.environ.get(f"BIZBUDDY_SECRET_{name}") or _mounted(name)
        if not (value := value.strip()):
            raise _Unset(f"the secret {name} is not set: set BIZBUDDY_SECRET_{name}")
        self.used.append(value)
        return value

    def hide(self, value: Json) -> Json:
        if not self.used:
            return value
        forms = {form for secret in self.used for form in _forms(secret)}
        longest_first = sorted(forms, key=len, reverse=True)

        def hide_in(leaf: Json) -> Json:
            if isinstance(leaf, str):
                for form in longest_first:
                    leaf = leaf.replace(form, HIDDEN)
            return leaf

        return values.map_leaves(value, hide_in, keys=True)


def _mounted(name: str) -> str:
    folder = conf.current().secrets_dir
    if folder and re.fullmatch(r"[\w-]+", name) and (folder / name).is_file():
        return (folder / name).read_text(encoding="utf-8-sig")
    return ""


def _forms(secret: str) -> set[str]:
    """The ways that a server is likely to write a secret back."""
    if len(secret) < _SHORTEST_HIDDEN:
        return set()
    escaped = json.dumps(secret)[1:-1]
    return {
        secret,
        quote(secret, safe=""),
        quote(secret),
        quote_plus(secret),
        escaped,
        escaped.replace("/", "\\/"),
        base64.b64encode(secret.encode()).decode().rstrip("="),
    }
