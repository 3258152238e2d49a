"""Starts the sides that are compared. Everything is on loopback, and ends with this process."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[2] / "target/payments"
SEALANE = os.environ["SEALANE_BIN"]
TIED_TO_PARENT = ["setpriv", "--pdeathsig", "TERM"]
SEALED, BASELINES = ["lane", "ecies"], ["plain", "tls"]
# The side `tuned` is `lane` with the binary of scripts/build-tuned.
TUNED = BUILT.parent / "tuned/sealane"
OPENING_BALANCE = 10_000_000


@dataclass
class Side:
    """A running `server/up`, and the two hops that lead from `port` to its services."""

    state: Path
    port: int
    pids: dict[str, list[int]]

    def ledger(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{(self.state / 'data/ledger.db').as_uri()}?mode=ro", uri=True))

    def audit(self) -> str:
        """Raises if the ledger is not sound."""
        audit = [f"{BUILT}/bin/payments", "audit", f"{self.state}/data/ledger.db"]
        return subprocess.run(audit, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def pid_of(self, part: str) -> int:
        return int((self.state / f"run/{part}.pid").read_text())


def stat(pid: int | str) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def cpu_seconds(pids: list[int]) -> float:
    return sum(int(ticks) for pid in pids for ticks in stat(pid)[11:13]) / os.sysconf("SC_CLK_TCK")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command: list[str], log: Path, is_ready: Callable[[], bool]) -> Iterator[int]:
    with log.open("w") as output:
        process = subprocess.Popen(TIED_TO_PARENT + command, cwd=log.parent, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{' '.join(command)} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


@contextmanager
def proxy(state: Path, port: int, profile: str, binary: str) -> Iterator[list[int]]:
    url = json.loads((state / "client/server.json").read_text())["url"]
    options = f"""proxy --listen {port} --profile {profile} --key device.key --to client/gateway.pub --service payments
        --upstream {url} --upstream-ca client/ca.pem --upstream-http1 --state-dir proxy
        {"--anonymous" if profile == "lane" else ""}"""
    with running([binary, *options.split()], state / "proxy.log", lambda: listens(port)) as pid:
        yield [pid]


@contextmanager
def nginx(state: Path, port: int, upstreams: dict[str, str], server: str) -> Iterator[list[int]]:
    """Tuned as a fast proxy: no log, and connections kept on both sides. It has a worker for each Sealane thread."""
    workers = int(os.environ["SEALANE_THREADS"])
    keep = "keepalive_requests 1000000000; keepalive_timeout 1h;"
    pools = [f"upstream {name} {{ server {to} max_fails=0; keepalive 2000; {keep} }}" for name, to in upstreams.items()]
    folders = [f"{kind}_temp_path nginx-{kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]]
    (state / f"{port}.conf").write_text(f"""
        daemon off; pid {port}.pid; worker_processes {workers}; {"user root;" if os.geteuid() == 0 else ""}
        events {{ worker_connections 8000; multi_accept on; }}
        http {{
            access_log off; {keep} {" ".join(folders + pools)}
            server {{ proxy_http_version 1.1; proxy_set_header Connection ""; {server} }}
        }}""")
    command = ["nginx", "-e", "stderr", "-p", str(state), "-c", f"{port}.conf"]
    with running(command, state / f"{port}.log", lambda: listens(port)) as master:
        children = Path(f"/proc/{master}/task/{master}/children")
        while len(pids := children.read_text().split()) < workers:
            time.sleep(0.02)
        yield [int(pid) for pid in pids]


def two_nginx_hops(stack: ExitStack, state: Path, port: int, tls: bool) -> tuple[list[int], list[int]]:
    """The first names the device to the services, as the gateway would. The second routes, as the gateway does."""
    middle, device = free_port(), (state / "device.id").read_text()
    routing = f"""listen 127.0.0.1:{middle} backlog=4096 reuseport {"ssl" if tls else ""};
        ssl_protocols TLSv1.3; ssl_certificate keys/tls.pem; ssl_certificate_key keys/tls.key;
        location / {{ proxy_pass http://payments; }}"""
    routing += "".join(
        f"location /v1/{prefix} {{ proxy_pass http://accounts; }}"
        for prefix in ["signup", "login", "logout", "devices", "users", "merchants"]
    )
    services = {service: f"unix:run/{service}.sock" for service in ["accounts", "payments"]}
    second = stack.enter_context(nginx(state, middle, services, routing))
    forwarding = f"""listen 127.0.0.1:{port} backlog=4096 reuseport; proxy_set_header Sealane-Sender-Key "{device}";
        proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_trusted_certificate client/ca.pem;
        location / {{ proxy_pass {"https" if tls else "http"}://localhost; }}"""
    return stack.enter_context(nginx(state, port, {"localhost": f"127.0.0.1:{middle}"}, forwarding)), second


@contextmanager
def serving(name: str, state: Path) -> Iterator[Side]:
    """A baseline runs `server/up` too, so that its services cannot differ. Its gateway and worker sit idle."""
    with ExitStack() as stack:
        profile = name if name in SEALED else "lane"
        binary = str(TUNED) if name == "tuned" else SEALANE
        up = ["env", f"SEALANE_BIN={binary}", str(HERE.parent / "server/up")]
        up += ["--state", ".", "--profile", profile, "--port", "0"]
        stack.enter_context(running(up, state / "up.log", (state / "client/server.json").exists))
        side = Side(state, free_port(), {})
        if name not in BASELINES:
            first, second = stack.enter_context(proxy(state, side.port, profile, binary)), [side.pid_of("gateway")]
            side.pids["worker"] = [side.pid_of("worker")]
        else:
            first, second = two_nginx_hops(stack, state, side.port, tls=name == "tls")
        side.pids |= {"first hop": first, "second hop": second}
        side.pids |= {service: [side.pid_of(service)] for service in ["accounts", "payments"]}
        yield side


@contextmanager
def fresh(name: str, template: Path) -> Iterator[Side]:
    state = shutil.copytree(template, template.with_name(name))
    try:
        with serving(name, state) as side:
            yield side
    finally:
        shutil.rmtree(state)


def make_template(state: Path, users: int) -> None:
    """Signs users up on one device and gives them money, through the API. Every side starts from a copy of this."""
    state.mkdir()
    keygen = [SEALANE, "keygen", "device", "--kind", "p256"]
    subprocess.run(keygen, cwd=state, check=True, capture_output=True)
    device = {"name": "Load generator", "public_key": json.loads((state / "device.pub").read_text())}
    with serving("lane", state) as side, closing(HTTPConnection("127.0.0.1", side.port)) as api:

        def post(path: str, body: Json, headers: dict[str, str]) -> Json:
            for _ in range(100):
                api.request("POST", path, json.dumps(body), headers)
                answer = api.getresponse()
                content: Json = json.load(answer)
                if answer.status == 201:
                    return content
                if answer.getheader("Sealane-Error") != "forbidden":
                    break
                time.sleep(0.05)  # The gateway has yet to see the device's file.
            raise SystemExit(f"POST {path}: {content}")

        sessions = []
        for username in (f"load{n}" for n in range(users)):
            form = {"username": username, "name": username, "password": os.urandom(12).hex(), "device": device}
            grant = post("/v1/signup", form, {})
            headers = {"Authorization": f"Bearer {grant['token']}", "Idempotency-Key": "opening-balance"}
            post("/v1/deposits", {"amount": OPENING_BALANCE}, headers)
            sessions.append({"username": username, "token": grant["token"]})
    (state / "device.id").write_text(grant["device"]["id"])
    (state / "users.json").write_text(json.dumps(sessions))
