"""CURVE key files, in ZeroMQ's certificate format: NAME.key is public, and NAME.key_secret holds both keys."""

import os
import struct
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from cpmonitor.errors import ConfigError

_KEY_BYTES = 32


def write_pair(stem: Path) -> tuple[Path, Path]:
    """A new public file and secret file. The secret is its owner's alone from the start, and no key is replaced."""
    public_path, secret_path = Path(f"{stem}.key"), Path(f"{stem}.key_secret")
    for path in (public_path, secret_path):
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists, and a key is never replaced; choose another name, or remove it first")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    shared = f'metadata\ncurve\n    public-key = "{public}"\n'
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        _create(secret_path, 0o600, f'# Secret: keep it on this machine.\n{shared}    secret-key = "{secret}"\n')
        _create(public_path, 0o644, f"# Public: give it to the other side.\n{shared}")
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename or stem}: {error.strerror}") from None
    return public_path, secret_path


def read_public(path: str | Path) -> bytes:
    return _read(path)[0]


def read_pair(path: str | Path) -> tuple[bytes, bytes]:
    """The public key and the secret one."""
    public, secret = _read(path)
    if secret is None:
        raise ConfigError(f"{path} holds no secret key; give the .key_secret file that `cpmonitor keys` made")
    return public, secret


def _read(path: str | Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(path)
        if any(len(z85.decode(key)) != _KEY_BYTES for key in (public, secret or public)):
            raise ValueError
    except OSError as error:
        raise ConfigError(f"cannot read the key file {path}: {error.strerror or 'there is no such file'}") from None
    except (ValueError, KeyError, IndexError, struct.error):
        raise ConfigError(f"{path} is not a key file; make one with `cpmonitor keys`") from None
    return public, secret


def _create(path: Path, mode: int, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
        file.write(text)
