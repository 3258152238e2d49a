"""Kills a process under load, and then holds the client's own record against the ledger."""

import json
import os
import signal
import sqlite3
import sys
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from threading import Timer

import k6
from sides import Json, Side, fresh

# Faults that the comparison must find in a copy of the ledger, or it proves nothing.
LAST = "id = (SELECT max(id) FROM transactions)"
SABOTAGE = {
    "lost": f"DROP TRIGGER keep_transactions; DELETE FROM transactions WHERE {LAST}",
    "doubled": f"""INSERT INTO transactions
        SELECT NULL, owner, 'another key', kind, source, target, amount, note, at FROM transactions WHERE {LAST}""",
    "altered": f"DROP TRIGGER fix_transactions; UPDATE transactions SET amount = amount + 1 WHERE {LAST}",
    "never accepted": f"DROP TRIGGER fix_transactions; UPDATE transactions SET note = 'Unheard of' WHERE {LAST}",
    "wrong balance": "UPDATE accounts SET balance = balance + 1 WHERE username = 'load0'",
    "sum not zero": "DROP TRIGGER fix_entries; UPDATE entries SET amount = amount + 1 WHERE account = 0",
}


def balances(ledger: sqlite3.Connection) -> Counter[str]:
    """The world outside has the username ""."""
    return Counter(dict(ledger.execute("SELECT username, balance FROM accounts")))


def faults(ledger: sqlite3.Connection, record: list[Json], opening: Counter[str], last_id: int) -> Counter[str]:
    """Orders are matched by their notes, since a doubled payment might well have two keys."""
    written = defaultdict(list)
    query = """SELECT note, t.id, kind, s.username, d.username, amount FROM transactions t
        JOIN accounts s ON s.id = source JOIN accounts d ON d.id = target WHERE t.id > ?"""
    for note, *row in ledger.execute(query, [last_id]):
        written[note].append(row)

    found: Counter[str] = Counter()
    expected = opening.copy()
    for order in (order for order in record if order["id"] is not None):
        source, target = ("", order["owner"]) if order["kind"] == "deposit" else (order["owner"], order["payee"])
        expected[source] -= order["amount"]
        expected[target] += order["amount"]
        rows = written.pop(order["note"], [])
        found["lost"] += not rows
        found["doubled"] += len(rows) > 1
        found["altered"] += len(rows) == 1 and rows[0] != [order["id"], order["kind"], source, target, order["amount"]]
    found["never accepted"] = len(written)
    actual = balances(ledger)
    found["wrong balance"] = sum(expected[name] != actual[name] for name in {*expected, *actual})
    found["sum not zero"] = int(ledger.execute("SELECT sum(amount) != 0 FROM entries").fetchone()[0])
    return found


def load_and_kill(side: Side, victim: str, users: int, seconds: int) -> list[Json]:
    record = []
    killer = Timer(seconds / 2, os.kill, [side.pid_of(victim), signal.SIGKILL])

    def on_line(line: str, _pid: int) -> None:
        if line == "started":
            killer.start()
        elif line.startswith("{"):
            record.append(json.loads(line))
        elif line != "finished":
            print(line, file=sys.stderr)

    try:
        orders = k6.run("drill.ts", side, on_line, users=users, seconds=seconds)["iterations"]["count"]
    finally:
        killer.cancel()
    if orders != len(record):
        raise SystemExit(f"k6 made {orders} orders, but recorded {len(record)}.")
    return record


def run(template: Path, name: str, victim: str, users: int, seconds: int) -> bool:
    with fresh(name, template) as side, side.ledger() as ledger:
        opening, (last_id,) = balances(ledger), ledger.execute("SELECT max(id) FROM transactions").fetchone()
        record = load_and_kill(side, victim, users, seconds)
        found, audit = faults(ledger, record, opening, last_id), side.audit()
        for fault, script in SABOTAGE.items():
            with closing(sqlite3.connect(":memory:")) as copy:
                ledger.backup(copy)
                copy.executescript(script)
                if not faults(copy, record, opening, last_id)[fault]:
                    raise SystemExit(f"The comparison missed a planted fault: {fault}.")

    accepted = sum(order["id"] is not None for order in record)
    retried = [order for order in record if order["retries"]]
    wrong = [order["wrong"] for order in record if order["wrong"]]
    print(f"""Drill on `{name}`: {users} users for {seconds} s, with `{victim}` killed halfway.

- {len(record):,} orders: {accepted:,} accepted, {len(record) - accepted - len(wrong):,} rightly refused as overdrafts, \
{len(wrong)} with a wrong answer or none.
- {len(retried)} had an unknown outcome and were retried; {sum(one["replayed"] for one in retried)} of those had \
already been committed.
- The client's record against the ledger: {", ".join(f"{fault} {found[fault]}" for fault in SABOTAGE)}. \
Each was found when planted in a copy.
- The audit: {audit}
""")
    for complaint in wrong[:5] if retried else ["The kill disturbed no order, so the drill shows nothing."]:
        print(complaint, file=sys.stderr)
    return bool(retried) and not wrong and found.total() == 0
