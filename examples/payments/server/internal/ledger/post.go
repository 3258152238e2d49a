package ledger

import (
	"context"
	"database/sql"
	"errors"

	"sealane/examples/payments/internal/directory"
)

// These follow from the order and its key alone, so every try gets them. Nothing is stored.
var (
	ErrAmount      = errors.New("the amount is out of range")
	ErrSameAccount = errors.New("an account cannot pay itself")
	ErrKeyReused   = errors.New("the idempotency key belongs to another order")
)

// Refusal is a reason that could pass with time. It is stored under the order's key, or a try that was held up on the
// way could succeed after its retry was refused.
type Refusal string

// The refusals, as they are stored.
const (
	ErrUnknownPayee      Refusal = "unknown-payee"
	ErrInsufficientFunds Refusal = "insufficient-funds"
	ErrBalanceLimit      Refusal = "balance-limit"
)

func (r Refusal) Error() string { return "the order is refused: " + string(r) }

const maxBatch = 512

// Order asks for a transaction.
type Order struct {
	Owner directory.User
	// Key names the order among its owner's. However often an order is posted, it is decided once.
	Key  string
	Kind Kind
	// Other is who is paid. For a deposit or a withdrawal it is the zero User, which stands for the world outside.
	// A payee who does not exist has only a Username.
	Other  directory.User
	Amount int64
	Note   string
}

// Receipt is the owner's entry, and whether an earlier posting decided the order. Beside a Refusal it has no entry.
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

// Post returns once the transaction or the Refusal is on the disk. After an error other than this package's own, the
// outcome is unknown: post the same order again.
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
