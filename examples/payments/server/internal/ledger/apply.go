package ledger

import (
	"database/sql"
	"errors"
	"time"

	"sealane/examples/payments/internal/database"
)

// apply sets the posting's receipt, or its refusal. An error is the database's, and fails the whole batch.
func (p *posting) apply(tx *sql.Tx) error {
	source, target := p.Owner, p.Other
	if p.Kind == Deposit {
		source, target = target, source
	}
	var earlier, sourceBalance, targetBalance sql.NullInt64
	var refused bool
	err := tx.QueryRow(`SELECT (SELECT id FROM transactions WHERE owner = ?1 AND idempotency_key = ?2),
		EXISTS (SELECT 1 FROM refusals WHERE owner = ?1 AND idempotency_key = ?2),
		(SELECT balance FROM accounts WHERE id = ?3), (SELECT balance FROM accounts WHERE id = ?4)`,
		p.Owner.ID, p.Key, source.ID, target.ID).Scan(&earlier, &refused, &sourceBalance, &targetBalance)
	switch {
	case err != nil:
		return err
	case earlier.Valid:
		return p.replayEntry(tx, earlier.Int64)
	case refused:
		return p.replayRefusal(tx)
	case p.Other.ID == 0 && p.Other.Username != "":
		return p.refuse(tx, ErrUnknownPayee)
	case source.ID != 0 && sourceBalance.Int64 < p.Amount:
		return p.refuse(tx, ErrInsufficientFunds)
	case targetBalance.Int64 > MaxBalance-p.Amount:
		return p.refuse(tx, ErrBalanceLimit)
	case !targetBalance.Valid: // An account is opened by the first money that it gets.
		_, err = tx.Exec(`INSERT INTO accounts (id, username, name) VALUES (?, ?, ?)`, target.ID, target.Username, target.Name)
		if err != nil {
			return err
		}
	}

	entry := p.entry()
	entry.At, entry.Balance = time.Now().UTC().Truncate(time.Second), sourceBalance.Int64+entry.Amount
	if p.Kind == Deposit {
		entry.Balance = targetBalance.Int64 + entry.Amount
	}
	inserted, err := tx.Exec(`INSERT INTO transactions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)`,
		p.Owner.ID, p.Key, p.Kind, source.ID, target.ID, p.Amount, p.Note, entry.At.Unix())
	if err != nil {
		return err
	}
	entry.ID, err = inserted.LastInsertId()
	p.receipt = Receipt{Entry: entry}
	return err
}

// entry has what the order alone says of its owner's entry.
func (o Order) entry() Entry {
	entry := Entry{Kind: o.Kind, Amount: -o.Amount, Note: o.Note}
	if o.Kind == Deposit {
		entry.Amount = o.Amount
	}
	if o.Other.Username != "" {
		entry.Counterparty = new(o.Other.Profile())
	}
	return entry
}

func (p *posting) refuse(tx *sql.Tx, reason Refusal) error {
	p.err = reason
	_, err := tx.Exec(`INSERT INTO refusals VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		p.Owner.ID, p.Key, p.Kind, p.Other.Username, p.Amount, p.Note, reason, time.Now().Unix())
	return err
}

// Both replays match the payee by username: one try may have looked it up before its sign-up, and another after.
func (p *posting) replayEntry(tx *sql.Tx, id int64) error {
	entry := p.entry()
	var name string
	err := tx.QueryRow(`SELECT txn, e.balance, at, name FROM transactions t
		JOIN entries e ON account = owner AND txn = t.id JOIN accounts other ON other.id = iif(source = owner, target, source)
		WHERE t.id = ? AND (kind, username, t.amount, note) = (?, ?, ?, ?)`,
		id, p.Kind, p.Other.Username, p.Amount, p.Note).
		Scan(&entry.ID, &entry.Balance, (*database.UnixTime)(&entry.At), &name)
	if entry.Counterparty != nil {
		entry.Counterparty.Name = name
	}
	return p.replay(entry, nil, err)
}

func (p *posting) replayRefusal(tx *sql.Tx) error {
	var reason Refusal
	err := tx.QueryRow(`SELECT reason FROM refusals
		WHERE (owner, idempotency_key, kind, payee, amount, note) = (?, ?, ?, ?, ?, ?)`,
		p.Owner.ID, p.Key, p.Kind, p.Other.Username, p.Amount, p.Note).Scan(&reason)
	return p.replay(Entry{}, reason, err)
}

// replay gives the key's stored outcome, unless the look-up found that it was for another order.
func (p *posting) replay(entry Entry, refusal, lookup error) error {
	if errors.Is(lookup, sql.ErrNoRows) {
		p.err = ErrKeyReused
		return nil
	}
	p.receipt, p.err = Receipt{Entry: entry, Replayed: true}, refusal
	return lookup
}
