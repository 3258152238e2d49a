from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterable
from typing import Literal, TypeAlias

from . import _native
from ._keys import PrivateKeys, PublicKeys, StrPath, private_keys, public_keys

_Cipher: TypeAlias = Literal["gcm", "siv", "eax", "cbc", "des-aes"]
_OneOrMore: TypeAlias = "PublicKeys | Iterable[PublicKeys]"


def _each(keys: _OneOrMore, argument: str) -> list[_native.PublicIdentity]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        return [public_keys(keys)]
    # An empty list of senders must not come to mean "anyone".
    if found := [public_keys(one) for one in keys]:
        return found
    raise ValueError(f"{argument} is empty")


def _sealer(to: _OneOrMore, sign: PrivateKeys | None, cipher: str, armor: bool, allow_mixed: bool) -> _native.Sealer:
    return _native.Sealer(_each(to, "to"), None if sign is None else private_keys(sign), cipher, armor, allow_mixed)


def _opener(key: PrivateKeys, sender: _OneOrMore | None) -> _native.Opener:
    return _native.Opener(private_keys(key), [] if sender is None else _each(sender, "sender"))


def _copy(work: _native.Sealer | _native.Opener, source: StrPath, destination: StrPath, overwrite: bool) -> None:
    """The destination appears whole or not at all."""

    def check_destination() -> None:
        if os.path.lexists(destination) and not (overwrite and os.path.isfile(destination)):
            raise FileExistsError(errno.EEXIST, "it exists; overwrite=True replaces a regular file", str(destination))

    os.stat(source)
    check_destination()
    target = os.path.realpath(destination)
    descriptor, staged = tempfile.mkstemp(prefix=".sealane-", dir=os.path.dirname(target))
    try:
        work.copy(source, staged)
        os.fsync(descriptor)
        check_destination()
        os.replace(staged, target)
    except BaseException:
        os.unlink(staged)
        raise
    finally:
        os.close(descriptor)


def seal(
    data: bytes | bytearray,
    *,
    to: _OneOrMore,
    sign: PrivateKeys | None = None,
    cipher: _Cipher = "gcm",
    armor: bool = False,
    allow_mixed: bool = False,
) -> bytes:
    """Seals `data` to one or more recipients, in the format of `sealane seal`."""
    return _sealer(to, sign, cipher, armor, allow_mixed).bytes(data)


def open(sealed: bytes | bytearray, *, key: PrivateKeys, sender: _OneOrMore | None = None) -> bytes:
    """Opens all of `sealed`, or raises `SealedFileError`. With `sender`, one of those must have signed it."""
    return _opener(key, sender).bytes(sealed)


def seal_file(
    source: StrPath,
    destination: StrPath,
    *,
    to: _OneOrMore,
    sign: PrivateKeys | None = None,
    cipher: _Cipher = "gcm",
    armor: bool = False,
    allow_mixed: bool = False,
    overwrite: bool = False,
) -> None:
    """As `seal`, for a file of any size, in constant memory."""
    _copy(_sealer(to, sign, cipher, armor, allow_mixed), source, destination, overwrite)


def open_file(
    source: StrPath,
    destination: StrPath,
    *,
    key: PrivateKeys,
    sender: _OneOrMore | None = None,
    overwrite: bool = False,
) -> None:
    """As `open`, for a file of any size. `destination` appears only once all of it is authenticated."""
    _copy(_opener(key, sender), source, destination, overwrite)
