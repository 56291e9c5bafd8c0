"""The master key, and the installation's keys that it wraps."""

import base64
import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import conf
from harness.errors import SetupError
from harness.models import Key
from harness.net.cipher import KEY_BYTES, Cipher

_NAMES = ("runs", "digests", "sessions", "signing", "archives")


class Keyring:
    def __init__(self, keys: dict[str, bytes]) -> None:
        self.runs = Cipher(keys["runs"])  # wraps each run's own key
        self.session_secret = keys["sessions"].hex()
        self.signing = Ed25519PrivateKey.from_private_bytes(keys["signing"])
        self.archives = Cipher(keys["archives"])
        self._digests = keys["digests"]

    def digest(self, purpose: str, data: bytes) -> bytes:
        """Keyed, because a phone number or an order id is easy to guess from a plain hash."""
        person = purpose.encode()
        return hashlib.blake2b(data, digest_size=16, key=self._digests, person=person).digest()


@cache
def keyring() -> Keyring:
    """Open the installation's keys. A master key is made only for a database that has none."""
    stored = dict(Key.objects.values_list("name", "wrapped"))
    master = Cipher(_master_key(may_create=not stored))
    keys = {name: _unwrap(master, name, wrapped) for name, wrapped in stored.items()}
    for name in _NAMES:
        if name not in keys:
            new = {"wrapped": master.seal(os.urandom(KEY_BYTES), name)}
            row, _ = Key.objects.get_or_create(name=name, defaults=new)
            keys[name] = _unwrap(master, name, row.wrapped)
    return Keyring(keys)


def subject_digest(subject: str) -> str:
    return keyring().digest("subject", subject.encode()).hex()


def _unwrap(master: Cipher, name: str, wrapped: bytes | memoryview) -> bytes:
    try:
        return master.open(bytes(wrapped), name)
    except InvalidTag:
        raise SetupError(
            f"The master key in {_source()} is not the one that this database was made with. "
            "Put the original key back; without it, the stored runs can't be read."
        ) from None


def master_key_file() -> Path:
    return conf.current().master_key_file or conf.current().home / "master.key"


def _source() -> str:
    return "BIZBUDDY_MASTER_KEY" if conf.current().master_key else str(master_key_file())


def _master_key(may_create: bool) -> bytes:
    text, path = conf.current().master_key.encode(), master_key_file()
    if not text:
        if not path.exists():
            if not may_create:
                raise SetupError(
                    f"The master key is missing: there is no {path}, but this database was made "
                    "with a key. Put that file back, or set BIZBUDDY_MASTER_KEY. A new key "
                    "would not open the stored runs, so none was made."
                )
            _create(path)
        text = path.read_bytes()
    with suppress(ValueError):
        if len(key := base64.b64decode(text.strip(), validate=True)) == KEY_BYTES:
            return key
    raise SetupError(f"The master key in {_source()} must be {KEY_BYTES} bytes, in base64.")


def _create(path: Path) -> None:
    """The key appears whole or not at all, is private from birth, and never replaces another."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(base64.b64encode(os.urandom(KEY_BYTES)) + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
