CREATE TABLE users (
    id            INTEGER PRIMARY KEY CHECK (id > 0),
    username      TEXT NOT NULL UNIQUE,
    name          TEXT NOT NULL,
    merchant      INTEGER NOT NULL CHECK (merchant IN (0, 1)),
    password_hash TEXT NOT NULL, -- Empty for a merchant, who cannot log in.
    CHECK (merchant = (password_hash = ''))
) STRICT;
CREATE INDEX merchants ON users (name) WHERE merchant;

-- A row outlives its enrolments. Nothing proves an encryption key, so one that was let go could be claimed by anyone.
CREATE TABLE devices (
    id            TEXT PRIMARY KEY,
    encryption_id TEXT UNIQUE,
    keys          BLOB NOT NULL -- Its file in the peers folder.
) STRICT, WITHOUT ROWID;

CREATE TABLE enrolments (
    user        INTEGER NOT NULL REFERENCES users,
    device      TEXT NOT NULL REFERENCES devices,
    name        TEXT NOT NULL,
    enrolled_at INTEGER NOT NULL, -- Unix seconds.
    PRIMARY KEY (user, device)
) STRICT, WITHOUT ROWID;
CREATE INDEX enrolments_by_device ON enrolments (device);

CREATE TABLE sessions (
    token_hash BLOB PRIMARY KEY,
    user       INTEGER NOT NULL,
    device     TEXT NOT NULL,
    expires_at INTEGER NOT NULL, -- Unix seconds.
    FOREIGN KEY (user, device) REFERENCES enrolments ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
CREATE INDEX sessions_by_enrolment ON sessions (user, device);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
