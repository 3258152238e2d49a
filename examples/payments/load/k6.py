"""Runs one of the k6 scripts against a side."""

import json
import subprocess
from collections.abc import Callable

from sides import HERE, TIED_TO_PARENT, Json, Side


def run(script: str, side: Side, on_line: Callable[[str, int], None], **settings: int) -> Json:
    """Gives each line that the script prints, and k6's pid, to `on_line`. Returns the values of k6's metrics."""
    variables = {"url": f"http://127.0.0.1:{side.port}", "users_file": side.state / "users.json", **settings}
    # With no address, k6 opens no port of its own.
    command = ["k6", "run", "--no-usage-report", "--address=", "--quiet", "--log-format=raw", str(HERE / script)]
    command += [f"--env={name.upper()}={value}" for name, value in variables.items()]
    with (
        (side.state / "k6.json").open("w+") as summary,
        subprocess.Popen(TIED_TO_PARENT + command, stdout=summary, stderr=subprocess.PIPE, text=True) as process,
    ):
        for line in process.stderr or ():
            on_line(line.rstrip(), process.pid)
        if process.wait() != 0:
            raise SystemExit(f"k6 ended with status {process.returncode}")
        summary.seek(0)
        return {name: metric["values"] for name, metric in json.load(summary).items()}
