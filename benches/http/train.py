"""The training run of scripts/build-tuned. What it leaves out is compiled for size, so it runs a little of everything."""

import os
import subprocess
import time

from rig import SEALED, Server, measure, run, scratch

TLS = "--tls-cert tls.pem --tls-key tls.key"
P256 = "--key till.key --to api.pub"
# The gateway's options, the proxy's, and the seconds for each size of body.
PAIRS = [
    ("--threads 1", f"{SEALED} --threads 1", 1.5),
    ("", SEALED, 0.5),
    (TLS, f"{SEALED} --upstream-ca tls.pem", 0.5),
    (TLS, f"{SEALED} --upstream-ca tls.pem --upstream-http1", 0.5),
    ("", f"{SEALED} --lane-lifetime 0", 0.3),
    ("--profile ecies", f"{P256} --profile ecies", 0.3),
    ("--profile jwe", f"{P256} --profile jwe", 0.3),
]


def serve(api: Server, gateway_options: str, proxy_options: str, seconds: float) -> None:
    gateway = Server(
        f"sealane gateway --listen PORT --upstream {api.url} --key api.key --peers peers {gateway_options}"
    )
    url = gateway.url.replace("http", "https") if TLS in gateway_options else gateway.url
    proxy = Server(f"sealane proxy --listen PORT --upstream {url} {proxy_options}")
    # Some profiles date their messages in whole seconds, and a new replay store refuses what is older than itself.
    time.sleep(1)
    for size in [0, 208, 1024, 4096, 200_000]:
        result = measure(f"sealane-load load {proxy.url} --size {size} --connections 32 --seconds {seconds}")
        if result["failures"]:
            raise SystemExit(f"{proxy.line}: {result}")
    # Only a process that ends by itself writes its counts.
    for server in (proxy, gateway):
        server.process.terminate()
        server.process.wait()


def main() -> None:
    with scratch():
        setup = """sealane keygen till --kind p256 --sign-with p256 && cp till.pub peers/ && rm api.key api.pub &&
            sealane keygen api --kind pq --kind p256 --sign-with p256"""
        subprocess.run(setup, shell=True, check=True, capture_output=True)
        api = Server("sealane-load api --port PORT")
        for pair in PAIRS:
            serve(api, *pair)
        with open("plain", "wb") as plain:
            plain.write(os.urandom(50 << 20))
        run("sealane seal plain -o sealed --to api.pub --sign shop.key")
        run("sealane open sealed -o opened --key api.key --from shop.pub")
        run("sealane bench --quick --out studies")


if __name__ == "__main__":
    main()
