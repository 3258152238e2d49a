"""An adapter for requests that seals each request and opens its answer."""

from __future__ import annotations

import http.client
import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import urlsplit

import requests
import requests.adapters
import urllib3
import urllib3.util.request

from . import _errors, _native
from ._sender import Call, Fields, Sender
from ._waiting import wait

__all__ = ["Adapter", "Refusal"]


class Refusal(_errors.Refusal, requests.ConnectionError):
    """A `sealane.Refusal` that handlers of requests' errors catch too."""


@contextmanager
def _requests_errors(request: requests.PreparedRequest) -> Iterator[None]:
    try:
        yield
    except _errors.Refusal as error:
        refusal = Refusal(error.code, error.detail, error.status)
        refusal.request = request
        raise refusal from None
    except TimeoutError as error:
        raise requests.ReadTimeout("no answer in time; the request may have run", request=request) from error


class _Content(io.RawIOBase):
    """Stands where urllib3 expects the response of `http.client`, from which requests also takes cookies."""

    def __init__(self, body: _native.Body, fields: Fields, timeout: float | None) -> None:
        self._body = body
        self._timeout = timeout
        self._rest = memoryview(b"")
        self._has_ended = False
        self.msg = http.client.HTTPMessage()
        for name, value in fields:
            self.msg[name.decode("latin-1")] = value.decode("latin-1")

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return self.readall()
        while not self._rest and not self._has_ended:
            piece, self._has_ended = wait(self._body.read(), self._timeout)
            self._rest = memoryview(piece)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return bytes(taken)

    def read1(self, size: int | None = -1) -> bytes:
        return self.read(1 << 16 if size is None or size < 0 else size)

    def isclosed(self) -> bool:
        return self.closed

    def close(self) -> None:
        self._body.close()
        super().close()


class _Raw(urllib3.HTTPResponse):
    request: requests.PreparedRequest

    def stream(self, amt: int | None = 1 << 16, decode_content: bool | None = None) -> Generator[bytes, None, None]:
        """Gives what has come, without waiting for `amt` bytes, so that events arrive one by one."""
        with _requests_errors(self.request):
            while piece := self.read1(amt, decode_content):
                yield piece


def _latin1(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("latin-1")


def _seconds(timeout: Any) -> float | None:
    if isinstance(timeout, urllib3.Timeout):
        timeout = timeout.read_timeout
    return cast("float | None", timeout[1] if isinstance(timeout, tuple) else timeout)


class Adapter(Sender, requests.adapters.BaseAdapter):
    """For `Session.mount`. It is safe across threads and forks."""

    def send(
        self,
        request: requests.PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> requests.Response:
        if cert:
            raise ValueError("Sealane's adapter does not send TLS client certificates")
        url, method, seconds = request.url or "", request.method or "GET", _seconds(timeout)
        fields = [(_latin1(name), _latin1(value)) for name, value in request.headers.items()]
        if "host" not in request.headers:
            fields.append((b"host", _latin1(urlsplit(url).netloc.rpartition("@")[2])))
        body: Any = request.body.encode() if isinstance(request.body, str) else request.body
        if body is not None and not isinstance(body, bytes):
            chunks = urllib3.util.request.body_to_chunks(body, method, 1 << 16).chunks or ()
            body = (chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)

        with _requests_errors(request):
            call = Call(method, url, request.path_url.encode(), fields, seconds, seconds)
            status, fields, opened = self._send(call, b"" if body is None else body)

        content = _Content(opened, fields, seconds)
        raw = _Raw(
            body=cast(Any, content),
            headers=urllib3.HTTPHeaderDict(content.msg.items()),
            status=status,
            version=11,
            reason=http.client.responses.get(status),
            preload_content=False,
            decode_content=False,
            original_response=cast(Any, content),
            # The native body has checked the length, and ends only when the whole message is verified.
            enforce_content_length=False,
            request_method=method,
        )
        raw.request = request
        raw.length_remaining = None
        return requests.adapters.HTTPAdapter.build_response(cast(Any, self), request, raw)

    def close(self) -> None:
        self._client.close()
