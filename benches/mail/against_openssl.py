"""Times `sealane mail seal` and `open` beside `openssl cms`. The sides take turns, and each figure is a median."""

import argparse
import base64
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

HEADER = b"From: ann@example.org\r\nTo: bob@example.org\r\nSubject: Large\r\n"
CONTENT_HEADER = b"Content-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n\r\n"
SETUP = """
    for user in ann bob; do
        sealane mail init $user@example.org && sealane mail export $user@example.org > $user.pem
        sealane mail export $user@example.org --p12 --legacy --passphrase-file <(echo bench) |
            openssl pkcs12 -passin pass:bench -nodes -nocerts | sed -n '/BEGIN/,/END/p' > $user.keys
    done
    sealane mail export --ca > root.pem
    # In both files the one for receiving comes first, and OpenSSL reads the first.
    sed '1,/END/d' ann.pem > signer.pem && sed '1,/END/d' ann.keys > signer.key
    sed '1,/END/d' signer.pem > issuer.pem
"""
SIGN = "openssl cms -sign -binary -crlfeol -stream -in entity -signer signer.pem -inkey signer.key -certfile issuer.pem"
ENCRYPT = "openssl cms -encrypt -binary -stream -aes256 -from ann@example.org bob.pem ann.pem"
DECRYPT = "openssl cms -decrypt -recip bob.pem -inkey bob.keys"
VERIFY = "openssl cms -verify -CAfile root.pem"
OPEN = "sealane mail open --strict"
SEAL = "sealane mail seal < message"
# Each row has our command and OpenSSL's. Without -binary, OpenSSL too makes line ends CRLF before it signs.
ROWS = {
    "Seal": (SEAL, f"{SIGN} | {ENCRYPT}".replace(" -binary", "")),
    "Seal, OpenSSL with `-binary`": (SEAL, f"{SIGN} | {ENCRYPT}"),
    "Open": (f"{OPEN} < detached", f"{DECRYPT} < detached | {VERIFY}"),
    "Open, opaque signature": (f"{OPEN} < opaque", f"{DECRYPT} < opaque | {VERIFY}"),
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float  # Of the largest process.


def run(command: str) -> Cost:
    shell = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", "cost", "bash", "-eo", "pipefail", "-c", command]
    done = subprocess.run(shell, check=False, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SystemExit(f"`{command}` failed: {done.stderr}")
    seconds, user, system, kib = map(float, Path("cost").read_text().split())
    return Cost(seconds, user + system, kib / 1024)


def write_message(megabytes: int) -> None:
    """Writes `entity`, a base64 attachment, and `message`, which has a mail's header before it."""
    block = 57 * 17_544  # Whole lines, and a megabyte.
    with open("entity", "wb") as entity:
        entity.write(CONTENT_HEADER)
        entity.writelines(base64.encodebytes(os.urandom(block)).replace(b"\n", b"\r\n") for _ in range(megabytes))
    Path("header").write_bytes(HEADER)
    run("cat header entity > message")


def check(command: str) -> float:
    """Checks that a command prints the attachment, and returns its peak MiB."""
    return run(f"{command} | sed '1,/^\\r$/d' | cmp - <(tail -n +4 entity)").peak_mib


def compare(megabytes: int, rounds: int) -> None:
    write_message(megabytes)
    run(f"{SEAL} > detached && {SIGN} -nodetach | {ENCRYPT} > opaque")
    check(ROWS["Open"][0])
    check(ROWS["Open, opaque signature"][0])
    print(f"| {megabytes} MB, Sealane / OpenSSL | Seconds | Times as fast | CPU seconds | Ratio | Peak MiB |")
    print("|---|---|---|---|---|---|")
    for name, commands in ROWS.items():
        sides: list[list[Cost]] = [[], []]
        for _ in range(rounds):
            for side, command in zip(sides, commands, strict=True):
                side.append(run(f"{command} > /dev/null"))
        ours, theirs = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in sides)
        times = [f"{a:.2f} / {b:.2f} | {b / a:.1f}" for a, b in zip(ours[:2], theirs[:2], strict=True)]
        print(f"| {name} | {' | '.join(times)} | {ours.peak_mib:.0f} / {theirs.peak_mib:.0f} |", flush=True)


def measure_memory(megabytes: int) -> None:
    write_message(megabytes)
    sealing = run("cat message | sealane mail seal > detached").peak_mib
    opening = check(f"cat detached | {OPEN}")
    print(f"\nPeak memory with {megabytes} MB through pipes: {sealing:.0f} MiB to seal, {opening:.0f} MiB to open.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="the attachment that is timed")
    parser.add_argument("--memory-megabytes", type=int, default=500, help="the one for peak memory; 0 leaves it out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where the files go; the default is the system's temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        os.chdir(folder)
        os.environ["SEALANE_HOME"] = "store"
        run(SETUP)
        compare(arguments.megabytes, arguments.rounds)
        if arguments.memory_megabytes:
            measure_memory(arguments.memory_megabytes)


if __name__ == "__main__":
    main()
