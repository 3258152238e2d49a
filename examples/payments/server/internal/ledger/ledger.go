// Package ledger is a double-entry ledger in SQLite. Amounts are integers of minor units.
package ledger

import (
	"database/sql"
	_ "embed"
	"time"

	"sealane/examples/payments/internal/database"
	"sealane/examples/payments/internal/directory"
)

//go:embed schema.sql
var schema string

// The schema enforces these too.
const (
	MaxAmount = 100_000_000
	// MaxBalance is below 2^53, so that JavaScript reads every balance exactly.
	MaxBalance = 1_000_000_000_000_000
)

// Kind says what a transaction is for.
type Kind string

// The kinds of transaction.
const (
	Deposit    Kind = "deposit"
	Withdrawal Kind = "withdrawal"
	Transfer   Kind = "transfer"
	Payment    Kind = "payment"
)

// Entry is one account's side of a transaction.
type Entry struct {
	ID           int64              `json:"id"`
	Kind         Kind               `json:"kind"`
	Amount       int64              `json:"amount"`
	Balance      int64              `json:"balance"`
	Counterparty *directory.Profile `json:"counterparty"`
	Note         string             `json:"note"`
	At           time.Time          `json:"at"`
}

// Ledger is safe for concurrent use.
type Ledger struct {
	db      *database.DB
	queue   chan *posting
	closing chan struct{}
	closed  chan struct{}
}

// Open opens or makes a ledger.
func Open(path string) (*Ledger, error) {
	db, err := database.Open(path, schema)
	if err != nil {
		return nil, err
	}
	l := &Ledger{db: db, queue: make(chan *posting), closing: make(chan struct{}), closed: make(chan struct{})}
	go l.write()
	return l, nil
}

// Close finishes the commit that is under way.
func (l *Ledger) Close() error {
	close(l.closing)
	<-l.closed
	return l.db.Close()
}

// Balance is 0 for an account that has no entries.
func (l *Ledger) Balance(account int64) (int64, error) {
	var balance sql.NullInt64
	err := l.db.Readers.QueryRow(`SELECT (SELECT balance FROM accounts WHERE id = ?)`, account).Scan(&balance)
	return balance.Int64, err
}

// History gives an account's newest entries among those with an ID below before.
func (l *Ledger) History(account, before int64, limit int) ([]Entry, error) {
	entries, err := database.All(l.db.Readers, func(e *Entry) []any {
		e.Counterparty = new(directory.Profile)
		return []any{
			&e.ID, &e.Kind, &e.Amount, &e.Balance, &e.Note, (*database.UnixTime)(&e.At),
			&e.Counterparty.Username, &e.Counterparty.Name,
		}
	}, historyQuery, account, before, limit)
	for i, entry := range entries {
		if entry.Kind == Deposit || entry.Kind == Withdrawal {
			entries[i].Counterparty = nil
		}
	}
	return entries, err
}

// With a bare parameter as its LIMIT, SQLite would plan the query again for each call.
const historyQuery = `SELECT txn, kind, e.amount, e.balance, note, at, username, name
	FROM entries e JOIN transactions t ON t.id = txn JOIN accounts other ON other.id = iif(account = source, target, source)
	WHERE account = ? AND txn < ? ORDER BY txn DESC LIMIT ? + 0`
