package ledger

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"sealane/examples/payments/internal/database"
	"sealane/examples/payments/internal/directory"
)

// An order that is refused changes nothing, and does not use up its key.
var (
	ErrAmount            = errors.New("the amount is out of range")
	ErrSameAccount       = errors.New("an account cannot pay itself")
	ErrInsufficientFunds = errors.New("the balance is too low")
	ErrBalanceLimit      = errors.New("the receiving balance would be too high")
	ErrKeyReused         = errors.New("the idempotency key belongs to another order")
)

const maxBatch = 512

// Order asks for a transaction.
type Order struct {
	Owner directory.User
	// Key names the order among its owner's. However often an order is posted, it is carried out once.
	Key  string
	Kind Kind
	// Other is who is paid. For a deposit or a withdrawal it is the zero User, which stands for the world outside.
	Other  directory.User
	Amount int64
	Note   string
}

// Receipt is the owner's entry, and whether an earlier posting made it.
type Receipt struct {
	Entry
	Replayed bool
}

type posting struct {
	Order
	receipt Receipt
	err     error
	done    chan struct{}
}

// Post returns once the transaction is on the disk. After an error other than this package's own, the outcome is
// unknown: post the same order again.
func (l *Ledger) Post(ctx context.Context, order Order) (Receipt, error) {
	if order.Amount < 1 || order.Amount > MaxAmount {
		return Receipt{}, ErrAmount
	}
	if order.Owner.ID == order.Other.ID {
		return Receipt{}, ErrSameAccount
	}
	p := &posting{Order: order, done: make(chan struct{})}
	select {
	case l.queue <- p:
		<-p.done
		return p.receipt, p.err
	case <-l.closing:
		return Receipt{}, errors.New("the ledger is closed")
	case <-ctx.Done():
		return Receipt{}, ctx.Err()
	}
}

// write is the only writer, so orders cannot race. Those that arrive during one commit share the next, and its sync.
func (l *Ledger) write() {
	defer close(l.closed)
	for {
		select {
		case first := <-l.queue:
			l.commit(l.gather(first))
		case <-l.closing:
			return
		}
	}
}

func (l *Ledger) gather(first *posting) []*posting {
	batch := []*posting{first}
	for len(batch) < maxBatch {
		select {
		case next := <-l.queue:
			batch = append(batch, next)
		default:
			return batch
		}
	}
	return batch
}

func (l *Ledger) commit(batch []*posting) {
	err := l.db.Write(func(tx *sql.Tx) error {
		for _, p := range batch {
			if err := p.apply(tx); err != nil {
				return err
			}
		}
		return nil
	})
	// Refusals and replays wait for the commit too, since they may rest on an earlier order of the batch.
	for _, p := range batch {
		if err != nil {
			p.receipt, p.err = Receipt{}, err
		}
		close(p.done)
	}
}

// apply sets the posting's receipt, or its refusal. An error is the database's, and fails the whole batch.
func (p *posting) apply(tx *sql.Tx) error {
	source, target, change := p.Owner, p.Other, -p.Amount
	if p.Kind == Deposit {
		source, target, change = p.Other, p.Owner, p.Amount
	}
	var earlier, sourceBalance, targetBalance sql.NullInt64
	err := tx.QueryRow(`SELECT (SELECT id FROM transactions WHERE owner = ? AND idempotency_key = ?),
		(SELECT balance FROM accounts WHERE id = ?), (SELECT balance FROM accounts WHERE id = ?)`,
		p.Owner.ID, p.Key, source.ID, target.ID).Scan(&earlier, &sourceBalance, &targetBalance)
	if err != nil {
		return err
	}

	entry := Entry{Kind: p.Kind, Amount: change, Note: p.Note}
	if p.Other.ID != 0 {
		entry.Counterparty = new(p.Other.Profile())
	}
	switch {
	case earlier.Valid:
		err = tx.QueryRow(`SELECT id, balance, at FROM transactions t JOIN entries ON account = owner AND txn = id
			WHERE id = ? AND (kind, source, target, t.amount, note) = (?, ?, ?, ?, ?)`,
			earlier, p.Kind, source.ID, target.ID, p.Amount, p.Note).
			Scan(&entry.ID, &entry.Balance, (*database.UnixTime)(&entry.At))
		if errors.Is(err, sql.ErrNoRows) {
			p.err = ErrKeyReused
			return nil
		}
		p.receipt = Receipt{Entry: entry, Replayed: true}
		return err
	case source.ID != 0 && sourceBalance.Int64 < p.Amount:
		p.err = ErrInsufficientFunds
		return nil
	case targetBalance.Int64 > MaxBalance-p.Amount:
		p.err = ErrBalanceLimit
		return nil
	case !targetBalance.Valid: // An account is opened by the first money that it gets.
		_, err = tx.Exec(`INSERT INTO accounts (id, username, name) VALUES (?, ?, ?)`, target.ID, target.Username, target.Name)
		if err != nil {
			return err
		}
	}

	entry.At, entry.Balance = time.Now().UTC().Truncate(time.Second), sourceBalance.Int64+change
	if p.Kind == Deposit {
		entry.Balance = targetBalance.Int64 + change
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
