"""Transports for httpx that seal each request and open its answer."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import httpx

from . import _errors, _native
from ._sender import Answer, Call, Sender, UploadTimeout
from ._waiting import wait, wait_async

__all__ = ["AsyncTransport", "Refusal", "Transport"]


class Refusal(_errors.Refusal, httpx.TransportError):
    """A `sealane.Refusal` that handlers of httpx's errors catch too."""


@contextmanager
def _httpx_errors() -> Iterator[None]:
    try:
        yield
    except _errors.Refusal as error:
        raise Refusal(error.code, error.detail, error.status) from None
    except UploadTimeout as error:
        raise httpx.WriteTimeout("the gateway took no more of the body in time") from error
    except TimeoutError as error:
        raise httpx.ReadTimeout("the gateway did not answer in time; the request may have run") from error


def _timeout(request: httpx.Request, phase: str) -> float | None:
    seconds: float | None = request.extensions.get("timeout", {}).get(phase)
    return seconds


def _call(request: httpx.Request) -> Call:
    timeouts = _timeout(request, "write"), _timeout(request, "read")
    return Call(request.method, str(request.url), request.url.raw_path, request.headers.raw, *timeouts)


class _Content(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, body: _native.Body, timeout: float | None) -> None:
        self._body = body
        self._timeout = timeout

    def __iter__(self) -> Iterator[bytes]:
        is_last = False
        while not is_last:
            with _httpx_errors():
                piece, is_last = wait(self._body.read(), self._timeout)
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        is_last = False
        while not is_last:
            with _httpx_errors():
                piece, is_last = await wait_async(self._body.read(), self._timeout)
            yield piece

    def close(self) -> None:
        self._body.close()

    async def aclose(self) -> None:
        self._body.close()


def _response(answer: Answer, call: Call) -> httpx.Response:
    status, fields, body = answer
    return httpx.Response(status, headers=fields, stream=_Content(body, call.answer_timeout))


class Transport(Sender, httpx.BaseTransport):
    """For `httpx.Client(transport=...)`. It is safe across threads and forks."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        stream, call = request.stream, _call(request)
        assert isinstance(stream, httpx.SyncByteStream)
        with _httpx_errors():
            return _response(self._send(call, request.read() if isinstance(stream, httpx.ByteStream) else stream), call)

    def close(self) -> None:
        self._client.close()


class AsyncTransport(Sender, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient(transport=...)`, under asyncio or trio."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        stream, call = request.stream, _call(request)
        assert isinstance(stream, httpx.AsyncByteStream)
        content = await request.aread() if isinstance(stream, httpx.ByteStream) else stream
        with _httpx_errors():
            return _response(await self._send_async(call, content), call)

    async def aclose(self) -> None:
        self._client.close()
