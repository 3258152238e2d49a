"""Times `sealane seal` and `sealane open` beside age and cp. The sides take turns, and each figure is a median."""

import argparse
import filecmp
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Job:
    """One command. `{}` stands for where it writes."""

    command: str
    to_null: list[float] = field(default_factory=list)
    to_file: list[float] = field(default_factory=list)


def run(command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command.split(), check=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - start


def peak_mib(command: str) -> float:
    """Polls the process's own high-water mark: what `wait4` reports includes the Python that it was forked from."""
    peak = 0
    with subprocess.Popen(command.split(), stdin=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = int(line.split()[1])
            time.sleep(0.002)
    return peak / 1024


def prepare(megabytes: int, every_cipher: bool) -> dict[str, tuple[Job, Job]]:
    """Makes the keys and files, checks each round trip, and returns each row's way in and way out."""
    with open("plain", "wb") as plain:
        plain.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    for command in ["sealane keygen me", "sealane keygen rsa --sign-with rsa", "age-keygen -o age.key"]:
        subprocess.run(command.split(), check=True, capture_output=True)
    run("age-keygen -y -o age.pub age.key")

    def sealane(sealing: str, opening: str = "") -> tuple[str, str]:
        return f"sealane seal -q --to me.pub {sealing}", f"sealane open -q --key me.key {opening}"

    sides = {
        "age": ("age -R age.pub", "age -d -i age.key"),
        "gcm": sealane(""),
        "gcm, signed": sealane("--sign me.key", "--from me.pub"),
    }
    if every_cipher:
        sides["gcm, signed with RSA-3072"] = sealane("--sign rsa.key", "--from rsa.pub")
        sides["gcm, armored"] = sealane("--armor")
        sides |= {cipher: sealane(f"--cipher {cipher}") for cipher in ["cbc", "siv", "eax", "des-aes"]}
    rows = {"cp": (Job("cp plain {}"), Job("cp plain {}"))}
    for index, (name, (sealing, opening)) in enumerate(sides.items()):
        rows[name] = Job(f"{sealing} -o {{}} plain"), Job(f"{opening} -o {{}} sealed{index}")
        run(rows[name][0].command.format(f"sealed{index}"))
        run(rows[name][1].command.format("out"))
        if not filecmp.cmp("plain", "out", shallow=False):
            raise SystemExit(f"{name}: the round trip changed the content")
        os.remove("out")
    return rows


def report(rows: dict[str, tuple[Job, Job]]) -> None:
    def cells(values: list[float], digits: int) -> str:
        return " / ".join(f"{value:.{digits}f}" for value in values)

    null = {name: [statistics.median(job.to_null) for job in jobs] for name, jobs in rows.items()}
    file = {name: [statistics.median(job.to_file) for job in jobs] for name, jobs in rows.items()}
    print("| Seal / open | To /dev/null, s | Times as fast as age | To a file, s | Times cp's time | Peak MiB |")
    print("|---|---|---|---|---|---|")
    for name, jobs in rows.items():
        speed = [theirs / ours for theirs, ours in zip(null["age"], null[name], strict=True)]
        cost = [ours / theirs for theirs, ours in zip(file["cp"], file[name], strict=True)]
        peaks = [peak_mib(job.command.format(os.devnull)) for job in jobs]
        columns = [name, cells(null[name], 3), cells(speed, 1), cells(file[name], 3), cells(cost, 2), cells(peaks, 0)]
        print("| " + " | ".join(columns) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500, help="the content's size (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side (default: %(default)s)")
    parser.add_argument("--folder", default="/dev/shm", help="where the files go (default: %(default)s, in memory)")
    parser.add_argument("--all", action="store_true", help="also the other ciphers, armor and an RSA signer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.chdir(folder)
        rows = prepare(options.megabytes, options.all)
        for _ in range(options.rounds):
            for job in (jobs[way] for way in (0, 1) for jobs in rows.values()):
                job.to_null.append(run(job.command.format(os.devnull)))
                job.to_file.append(run(job.command.format("out")))
                os.remove("out")
        print(f"{options.megabytes} MB, {options.rounds} rounds, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        report(rows)


if __name__ == "__main__":
    main()
