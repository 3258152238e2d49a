-- Account 0 is the world outside, from which deposits come and to which withdrawals go. It alone can be negative.
CREATE TABLE accounts (
    id       INTEGER PRIMARY KEY, -- The user's id in the account service.
    username TEXT NOT NULL,
    name     TEXT NOT NULL,
    balance  INTEGER NOT NULL DEFAULT 0 CHECK (id = 0 OR balance BETWEEN 0 AND 1000000000000000)
) STRICT;
INSERT INTO accounts (id, username, name) VALUES (0, '', '');

CREATE TABLE transactions (
    id              INTEGER PRIMARY KEY,
    owner           INTEGER NOT NULL, -- Who ordered it.
    idempotency_key TEXT NOT NULL,
    kind            TEXT NOT NULL,
    source          INTEGER NOT NULL REFERENCES accounts,
    target          INTEGER NOT NULL REFERENCES accounts,
    amount          INTEGER NOT NULL CHECK (amount BETWEEN 1 AND 100000000),
    note            TEXT NOT NULL,
    at              INTEGER NOT NULL, -- Unix seconds.
    UNIQUE (owner, idempotency_key),
    CHECK (source != target AND owner != 0),
    CHECK (CASE kind
        WHEN 'deposit' THEN source = 0 AND target = owner
        WHEN 'withdrawal' THEN source = owner AND target = 0
        ELSE kind IN ('transfer', 'payment') AND source = owner AND target != 0
    END)
) STRICT;

-- The key is the order in which an account's history is read.
CREATE TABLE entries (
    account INTEGER NOT NULL REFERENCES accounts,
    txn     INTEGER NOT NULL REFERENCES transactions,
    amount  INTEGER NOT NULL,
    balance INTEGER NOT NULL, -- The account's, after this entry.
    PRIMARY KEY (account, txn)
) STRICT, WITHOUT ROWID;

-- Orders that the state of the moment refused. A key is here or in transactions, and keeps that outcome for good.
CREATE TABLE refusals (
    owner           INTEGER NOT NULL,
    idempotency_key TEXT NOT NULL,
    kind            TEXT NOT NULL,
    payee           TEXT NOT NULL, -- The username that the order gave, which may be nobody's.
    amount          INTEGER NOT NULL,
    note            TEXT NOT NULL,
    reason          TEXT NOT NULL,
    at              INTEGER NOT NULL, -- Unix seconds.
    PRIMARY KEY (owner, idempotency_key)
) STRICT, WITHOUT ROWID;

-- A transaction cannot be written without both of its entries.
CREATE TRIGGER double_entry AFTER INSERT ON transactions BEGIN
    UPDATE accounts SET balance = balance - new.amount WHERE id = new.source;
    UPDATE accounts SET balance = balance + new.amount WHERE id = new.target;
    INSERT INTO entries VALUES (new.source, new.id, -new.amount, (SELECT balance FROM accounts WHERE id = new.source));
    INSERT INTO entries VALUES (new.target, new.id, new.amount, (SELECT balance FROM accounts WHERE id = new.target));
END;

CREATE TRIGGER keep_transactions BEFORE DELETE ON transactions BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER fix_transactions BEFORE UPDATE ON transactions BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER keep_entries BEFORE DELETE ON entries BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER fix_entries BEFORE UPDATE ON entries BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER keep_refusals BEFORE DELETE ON refusals BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
CREATE TRIGGER fix_refusals BEFORE UPDATE ON refusals BEGIN SELECT raise(ABORT, 'the ledger only grows'); END;
