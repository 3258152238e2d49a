package ledger

import (
	"fmt"

	"sealane/examples/payments/internal/database"
)

// Each check selects a sentence for every fault that it finds.
var checks = []string{
	`SELECT 'the file is damaged: ' || integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'`,
	`SELECT format('a row of %s refers to a missing row of %s', "table", parent) FROM pragma_foreign_key_check`,
	`SELECT format('the entries sum to %d', total) FROM (SELECT sum(amount) total FROM entries) WHERE total != 0`,
	`SELECT format('the balances sum to %d', total) FROM (SELECT sum(balance) total FROM accounts) WHERE total != 0`,
	`SELECT format('account %d is overdrawn', id) FROM accounts WHERE id != 0 AND balance < 0`,
	`SELECT format('account %d has %d, but its entries sum to %d', id, balance, total)
		FROM (SELECT id, balance, (SELECT coalesce(sum(amount), 0) FROM entries WHERE account = id) total FROM accounts)
		WHERE balance != total`,
	`SELECT format('account %d shows a wrong balance after transaction %d', account, txn)
		FROM (SELECT *, sum(amount) OVER (PARTITION BY account ORDER BY txn) running FROM entries)
		WHERE balance != running`,
	`SELECT format('transaction %d lacks one of its two entries', id) FROM transactions t
		WHERE NOT EXISTS (SELECT 1 FROM entries WHERE account = source AND txn = id AND amount = -t.amount)
		OR NOT EXISTS (SELECT 1 FROM entries WHERE account = target AND txn = id AND amount = t.amount)`,
	`SELECT format('transaction %d has an entry for the stranger %d', txn, account)
		FROM entries JOIN transactions ON id = txn WHERE account NOT IN (source, target)`,
	`SELECT format('transaction %d was also refused', id) FROM refusals JOIN transactions USING (owner, idempotency_key)`,
}

// Report is what an audit found. The ledger is sound if it has no faults.
type Report struct {
	Transactions int64
	// Faults has at most ten of each sort.
	Faults []string
}

// Audit checks one snapshot of a ledger's file, which may be in use.
func Audit(path string) (Report, error) {
	var report Report
	db, err := database.OpenReadOnly(path)
	if err != nil {
		return report, err
	}
	defer db.Close()
	snapshot, err := db.Begin()
	if err != nil {
		return report, fmt.Errorf("%s: %w", path, err)
	}
	defer snapshot.Rollback()
	if err := snapshot.QueryRow(`SELECT count(*) FROM transactions`).Scan(&report.Transactions); err != nil {
		return report, fmt.Errorf("%s: %w", path, err)
	}
	for _, check := range checks {
		faults, err := database.All(snapshot, func(fault *string) []any { return []any{fault} }, check+" LIMIT 10")
		if err != nil {
			return report, fmt.Errorf("%s: %w", path, err)
		}
		report.Faults = append(report.Faults, faults...)
	}
	return report, nil
}
