package ledger

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"sealane/examples/payments/internal/database"
	"sealane/examples/payments/internal/directory"
)

func user(id int) directory.User {
	return directory.User{ID: int64(id), Username: fmt.Sprint("user", id), Name: fmt.Sprint("User ", id)}
}

// funded has the accounts 1 to n, with 100 each.
func funded(t *testing.T, n int) (*Ledger, string) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	l, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	for id := 1; id <= n; id++ {
		if _, err := l.Post(t.Context(), Order{Owner: user(id), Key: "opening", Kind: Deposit, Amount: 100}); err != nil {
			t.Fatal(err)
		}
	}
	return l, path
}

func expectBalance(t *testing.T, l *Ledger, id int, want int64) {
	t.Helper()
	if got, err := l.Balance(int64(id)); got != want || err != nil {
		t.Errorf("account %d has %d (%v), want %d", id, got, err, want)
	}
}

func together(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { do(i) })
	}
	group.Wait()
}

func TestRacingWithdrawalsDoNotOverdraw(t *testing.T) {
	l, _ := funded(t, 1)
	together(200, func(i int) {
		_, err := l.Post(t.Context(), Order{Owner: user(1), Key: fmt.Sprint(i), Kind: Withdrawal, Amount: 7})
		if err != nil && err != ErrInsufficientFunds {
			t.Error(err)
		}
	})
	expectBalance(t, l, 1, 100%7)
}

func TestRacingCopiesOfAnOrderRunOnce(t *testing.T) {
	l, _ := funded(t, 1)
	order := Order{Owner: user(1), Key: "key", Kind: Transfer, Other: user(2), Amount: 100, Note: "all"}
	receipts, firsts := make([]Receipt, 50), 0
	together(len(receipts), func(i int) { receipts[i], _ = l.Post(t.Context(), order) })
	history, _ := l.History(1, math.MaxInt64, 1)
	for _, receipt := range receipts {
		if !reflect.DeepEqual(receipt.Entry, history[0]) {
			t.Fatalf("%+v is not %+v", receipt, history[0])
		}
		if !receipt.Replayed {
			firsts++
		}
	}
	if firsts != 1 {
		t.Errorf("%d receipts were not replays", firsts)
	}
	expectKeyTaken(t, l, order)
	expectBalance(t, l, 2, 100)

	// This try looked its payee up before the sign-up, and was overtaken.
	order.Other = directory.User{Username: order.Other.Username}
	if late, err := l.Post(t.Context(), order); err != nil || !reflect.DeepEqual(late, Receipt{history[0], true}) {
		t.Errorf("%+v, %v", late, err)
	}
}

func expectKeyTaken(t *testing.T, l *Ledger, order Order) {
	t.Helper()
	for _, change := range []func(*Order){
		func(o *Order) { o.Amount-- },
		func(o *Order) { o.Note = "" },
		func(o *Order) { o.Kind = Payment },
		func(o *Order) { o.Other = user(3) },
	} {
		other := order
		change(&other)
		if _, err := l.Post(t.Context(), other); err != ErrKeyReused {
			t.Errorf("%+v: %v", other, err)
		}
	}
}

func TestARefusalOutlastsItsCause(t *testing.T) {
	for reason, cause := range map[Refusal]struct {
		payee    directory.User
		balances [2]int64
	}{
		ErrUnknownPayee:      {directory.User{Username: user(2).Username}, [2]int64{100, 100}},
		ErrInsufficientFunds: {user(2), [2]int64{49, 100}},
		ErrBalanceLimit:      {user(2), [2]int64{100, MaxBalance}},
	} {
		l, _ := funded(t, 2)
		const setBalances = `UPDATE accounts SET balance = iif(id = 1, ?, ?) WHERE id != 0`
		l.db.Writer.Exec(setBalances, cause.balances[0], cause.balances[1])
		order := Order{Owner: user(1), Key: "key", Kind: Transfer, Other: cause.payee, Amount: 50, Note: "half"}
		for _, replayed := range []bool{false, true} {
			if receipt, err := l.Post(t.Context(), order); err != reason || receipt != (Receipt{Replayed: replayed}) {
				t.Errorf("got %+v and %v, want %v", receipt, err, reason)
			}
			l.db.Writer.Exec(setBalances, 100, 100)
			order.Other = user(2)
		}
		expectKeyTaken(t, l, order)
		expectBalance(t, l, 1, 100)

		order.Owner, order.Other = order.Other, order.Owner
		if _, err := l.Post(t.Context(), order); err != nil {
			t.Error("another account's key of the same name:", err)
		}
	}
}

func TestRandomOrdersMatchTheirReceipts(t *testing.T) {
	const accounts = 5
	l, path := funded(t, accounts)
	var changes [accounts + 1]atomic.Int64
	var accepted, refused atomic.Int64
	together(20, func(seed int) {
		random := rand.New(rand.NewPCG(1, uint64(seed)))
		for i := range 50 {
			owner := 1 + random.IntN(accounts)
			order := Order{Owner: user(owner), Key: fmt.Sprint(seed, i), Amount: 1 + random.Int64N(80)}
			order.Kind = []Kind{Deposit, Withdrawal, Transfer, Payment}[random.IntN(4)]
			if order.Kind == Transfer || order.Kind == Payment {
				order.Other = user(1 + (owner+random.IntN(accounts-1))%accounts)
			}
			switch receipt, err := l.Post(t.Context(), order); err {
			case nil:
				accepted.Add(1)
				changes[owner].Add(receipt.Amount)
				changes[order.Other.ID].Add(-receipt.Amount)
				if stored, _ := l.History(int64(owner), receipt.ID+1, 1); !reflect.DeepEqual(stored, []Entry{receipt.Entry}) {
					t.Errorf("%+v is stored as %+v", receipt, stored)
				}
			case ErrInsufficientFunds:
				refused.Add(1)
			default:
				t.Error(err)
			}
		}
	})
	for id := 1; id <= accounts; id++ {
		expectBalance(t, l, id, 100+changes[id].Load())
	}
	report, err := Audit(path)
	if err != nil || report.Faults != nil || report.Transactions != accounts+accepted.Load() || refused.Load() == 0 {
		t.Error(report, err, accepted.Load(), refused.Load())
	}
}

func TestAFailedCommitAcknowledgesNothing(t *testing.T) {
	l, _ := funded(t, 1)
	good := &posting{Order: Order{Owner: user(1), Key: "a", Kind: Withdrawal, Amount: 1}, done: make(chan struct{})}
	bad := &posting{Order: Order{Owner: user(1), Key: "b", Kind: "unknown", Amount: 1}, done: make(chan struct{})}
	refused := &posting{Order: Order{Owner: user(1), Key: "c", Kind: Withdrawal, Amount: 101}, done: make(chan struct{})}
	l.commit([]*posting{good, refused, bad})
	if good.err == nil || good.receipt.ID != 0 || refused.err != good.err {
		t.Errorf("%+v, %+v", good, refused)
	}
	expectBalance(t, l, 1, 100)
}

func TestABalanceHasALimit(t *testing.T) {
	l, _ := funded(t, 1)
	l.db.Writer.Exec(`UPDATE accounts SET balance = ? WHERE id = 1`, MaxBalance-1)
	for i, want := range []error{nil, ErrBalanceLimit} {
		if _, err := l.Post(t.Context(), Order{Owner: user(1), Key: fmt.Sprint(i), Kind: Deposit, Amount: 1}); err != want {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestTheSchemaDefendsItself(t *testing.T) {
	l, _ := funded(t, 2)
	l.Post(t.Context(), Order{Owner: user(1), Key: "refused", Kind: Withdrawal, Amount: 101})
	for statement, cause := range map[string]string{
		`INSERT INTO transactions VALUES (NULL, 1, 'k', 'transfer', 1, 2, 101, '', 0)`:     "CHECK",
		`INSERT INTO transactions VALUES (NULL, 1, 'k', 'transfer', 1, 2, -1, '', 0)`:      "CHECK",
		`INSERT INTO transactions VALUES (NULL, 1, 'k', 'transfer', 2, 1, 1, '', 0)`:       "CHECK",
		`INSERT INTO transactions VALUES (NULL, 1, 'k', 'transfer', 1, 2, 0.5, '', 0)`:     "REAL",
		`INSERT INTO transactions VALUES (NULL, 1, 'opening', 'transfer', 1, 2, 1, '', 0)`: "UNIQUE",
		`UPDATE entries SET amount = 0`: "only grows",
		`DELETE FROM refusals`:          "only grows",
		`DELETE FROM transactions`:      "only grows",
	} {
		if _, err := l.db.Writer.Exec(statement); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", statement, err)
		}
	}
}

func TestTheAuditFindsDamage(t *testing.T) {
	for damage, fault := range map[string]string{
		`UPDATE accounts SET balance = 99 WHERE id = 1`:                              "the balances sum to -1",
		`UPDATE accounts SET balance = balance + iif(id, -1, 2)`:                     "account 1 has 99, but its entries sum to 100",
		`INSERT INTO entries VALUES (1, 2, 5, 105)`:                                  "the entries sum to 5",
		`INSERT INTO entries VALUES (1, 2, 0, 100)`:                                  "entry for the stranger 1",
		`DROP TRIGGER fix_entries; UPDATE entries SET balance = 7 WHERE account = 2`: "account 2 shows a wrong balance",
		`DROP TRIGGER fix_transactions; UPDATE transactions SET amount = 1`:          "lacks one of its two entries",
		`INSERT INTO refusals VALUES (1, 'opening', 'deposit', '', 100, '', '', 0)`:  "transaction 1 was also refused",
		`PRAGMA foreign_keys = off; DELETE FROM accounts WHERE id = 1`:               "missing row of accounts",
		`PRAGMA ignore_check_constraints = on; UPDATE accounts SET balance = -1`:     "account 1 is overdrawn",
	} {
		l, path := funded(t, 2)
		if _, err := l.db.Writer.Exec(damage); err != nil {
			t.Fatal(damage, err)
		}
		if report, err := Audit(path); err != nil || !strings.Contains(strings.Join(report.Faults, "\n"), fault) {
			t.Errorf("%s: %q, %v", damage, report.Faults, err)
		}
	}
	if _, err := Audit(filepath.Join(t.TempDir(), "absent.db")); err == nil {
		t.Error("a missing ledger passed")
	}
}

func TestHistoryNeitherScansNorSorts(t *testing.T) {
	l, _ := funded(t, 0)
	plan, err := database.All(l.db.Readers, func(step *string) []any { return []any{new(int), new(int), new(int), step} },
		"EXPLAIN QUERY PLAN "+historyQuery, 1, 1, 1)
	if err != nil || len(plan) != 3 || strings.Count(fmt.Sprint(plan), "SEARCH") != 3 {
		t.Error(plan, err)
	}
}
