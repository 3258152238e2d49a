"""Sealane's keys and sealed files. Sealed HTTP is in `sealane.httpx`, `sealane.requests` and `sealane.asgi`."""

from ._errors import Error, KeyFileError, Refusal, SealedFileError
from ._files import open, open_file, seal, seal_file
from ._keys import Identity, PublicIdentity

__all__ = [
    "Error",
    "Identity",
    "KeyFileError",
    "PublicIdentity",
    "Refusal",
    "SealedFileError",
    "open",
    "open_file",
    "seal",
    "seal_file",
]
