package database

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestMigrationsRunOnceAndCommitsAreSynced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	first, second := "CREATE TABLE t (n); INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 1"
	if _, err := Open(path, first, "nonsense"); err == nil {
		t.Fatal("a bad migration passed")
	}
	for _, migrations := range [][]string{{first}, {first, second}, {first, second}} {
		db, err := Open(path, migrations...)
		if err != nil {
			t.Fatal(err)
		}
		var n, synchronous int
		var journal string
		err = db.Writer.QueryRow("SELECT * FROM t, pragma_synchronous, pragma_journal_mode").Scan(&n, &synchronous, &journal)
		if err != nil || n != len(migrations) || synchronous != 2 || journal != "wal" {
			t.Error(n, synchronous, journal, err)
		}
		db.Close()
	}
	if _, err := Open(path, first); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("an older program opened a newer file: %v", err)
	}
}
