"""The gateway's job, inside a FastAPI, Starlette or other ASGI application."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import anyio

from . import _native
from ._exchange import App, Message, Receive, Scope, Send, forward_log, serve
from ._keys import PrivateKeys, PublicKeys, StrPath, private_keys, public_keys

__all__ = ["GatewayMiddleware"]

_SECONDS_UNTIL_READY = 3


def _read_peers(peers: Mapping[str, PublicKeys] | StrPath) -> dict[str, _native.PublicIdentity]:
    if not isinstance(peers, Mapping):
        files = (path for path in Path(peers).iterdir() if not path.name.startswith("."))
        peers = {path.stem: path for path in files if path.suffix.lower() == ".pub"}
    return {name: public_keys(keys) for name, keys in peers.items()}


class GatewayMiddleware:
    """Lets only sealed requests reach `app`, after the replay check, and seals its answers.

    `peers` maps names to public keys, or is a folder of NAME.pub files. `replay_store` is a folder, which one process
    uses at a time, or a redis:// URL, which any number share. Each process opens it as it starts to serve.
    """

    def __init__(
        self,
        app: App,
        *,
        key: PrivateKeys,
        peers: Mapping[str, PublicKeys] | StrPath,
        replay_store: StrPath,
        service: str = "",
        allow_anonymous: bool = False,
        cors_origins: Sequence[str] = (),
        skew: float = 60,
        redis_password: str | None = None,
        redis_ca: StrPath | None = None,
    ) -> None:
        if not os.fspath(replay_store):
            raise ValueError("replay_store is empty")
        self.app = app
        self._keys = private_keys(key), _read_peers(peers)
        self._open = partial(
            _native.Gateway,
            replay_store=replay_store,
            service=service,
            allow_anonymous=allow_anonymous,
            cors_origins=[cors_origins] if isinstance(cors_origins, str) else list(cors_origins),
            skew=skew,
            redis_password=redis_password,
            redis_ca=None if redis_ca is None else Path(redis_ca).read_bytes(),
        )
        self._running: tuple[int, _native.Gateway] | None = None

    def update(self, *, key: PrivateKeys, peers: Mapping[str, PublicKeys] | StrPath) -> None:
        """Replaces this process's keys and peers. A removed peer is cut off at once."""
        keys = private_keys(key), _read_peers(peers)
        if gateway := self._gateway():
            gateway.update(*keys)
        self._keys = keys

    def _gateway(self) -> _native.Gateway | None:
        return self._running[1] if self._running and self._running[0] == os.getpid() else None

    async def _start(self) -> _native.Gateway:
        if gateway := self._gateway():
            return gateway
        gateway = self._open(*self._keys)
        self._running = os.getpid(), gateway
        # A store refuses what is dated before it began. If Redis is down, serving starts anyway, with refusals.
        with anyio.move_on_after(_SECONDS_UNTIL_READY):
            while not gateway.is_ready():
                await anyio.sleep(0.02)
        forward_log()
        return gateway

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._start()
        except (OSError, ValueError) as error:
            # Servers take a bare exception here to mean that the application has no lifespan, and carry on.
            await receive()
            await send({"type": "lifespan.startup.failed", "message": f"sealane: {error}"})
            raise

        async def send_after_closing(message: Message) -> None:
            if message["type"] != "lifespan.startup.complete" and (gateway := self._gateway()):
                self._running = None
                gateway.close()
            await send(message)

        await self.app(scope, receive, send_after_closing)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await serve(await self._start(), self.app, scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        elif scope["type"] == "websocket":
            # It cannot be sealed, so it must not reach the application.
            await send({"type": "websocket.close", "code": 1008})
        else:
            raise RuntimeError(f"{scope['type']} connections cannot be sealed")
