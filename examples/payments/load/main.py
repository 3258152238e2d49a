"""The load test and the ledger drill. Tables go to stdout, and the status is 1 if any check fails."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import drill
import measure
from sides import BASELINES, BUILT, SEALED, TUNED, make_template


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is less than {least}")
        return int(text)

    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("load/run", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)

    def part(name: str, about: str, sides: list[str]) -> argparse.ArgumentParser:
        one = parts.add_parser(
            name, help=about, description=about, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        choices = [*BASELINES, *SEALED, "tuned"]
        one.add_argument("--sides", nargs="+", choices=choices, default=sides, help="what to run")
        one.add_argument("--threads", type=at_least(1), default=1, help="of each Sealane process; nginx's workers")
        return one

    users = part("users", "Users with no think time. Overheads are on the first side.", ["plain", *SEALED])
    users.add_argument("--users", nargs="+", type=at_least(2), default=[100, 200, 500], help="at once")
    users.add_argument("--slices", type=at_least(1), default=6, help="turns that each side gets")
    users.add_argument("--seconds", type=at_least(1), default=10, help="of one slice")

    series = part("series", "The time for a number of transactions.", ["plain", *SEALED])
    counts = [10_000, 30_000, 60_000, 120_000, 240_000]
    series.add_argument("--transactions", nargs="+", type=at_least(1), default=counts, help="in one run")
    series.add_argument("--users", type=at_least(2), default=100, help="at once")

    kill = part("drill", "Kill a process under load, and check that no payment is doubled or lost.", ["lane"])
    victims = ["payments", "accounts", "gateway"]
    kill.add_argument("--kill", nargs="+", choices=victims, default=victims[:1], help="one drill for each")
    kill.add_argument("--users", type=at_least(2), default=200, help="at once")
    kill.add_argument("--seconds", type=at_least(1), default=60, help="of load")

    options = parser.parse_args()
    if options.part == "series" and min(options.transactions) < options.users:
        parser.error("there must be at least one transaction for each user")
    if "tuned" in options.sides and not TUNED.exists():
        parser.error("for the side `tuned`, run scripts/build-tuned first")
    options.sides = list(dict.fromkeys(options.sides))
    return options


def main() -> bool:
    options = parse()
    os.environ["SEALANE_THREADS"] = str(options.threads)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Not in /tmp, which is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=BUILT, prefix="load-") as scratch:
        template, sides, users = Path(scratch, "template"), options.sides, options.users
        make_template(template, max(users) if options.part == "users" else users)
        if options.part == "users":
            return measure.by_users(template, sides, users, options.slices, options.seconds)
        if options.part == "series":
            return measure.by_transactions(template, sides, options.transactions, users)
        passed = [drill.run(template, side, kill, users, options.seconds) for side in sides for kill in options.kill]
        return all(passed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
