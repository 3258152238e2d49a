from typing import Any


class Error(Exception):
    """The base of Sealane's own exceptions."""


class KeyFileError(Error, ValueError):
    """A key cannot be read, or is not fit for its job."""


class SealedFileError(Error):
    """A sealed file does not open. `code` says why."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class Refusal(Error):
    """A call that brought no authentic answer. The request may have run all the same.

    `code` is the refusal's code, and `status` the status of the unsealed answer, if there was one.
    """

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code
        self.detail = detail
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.detail, self.status)
