// Package database opens SQLite files, with durable commits and a versioned schema.
package database

import (
	"database/sql"
	"fmt"
	"net/url"
	"runtime"
	"time"

	_ "github.com/mattn/go-sqlite3" // The driver.
)

// DB has one connection that writes, as SQLite allows no more, and several that read beside it.
type DB struct {
	Writer  *sql.DB
	Readers *sql.DB
}

// Open makes the file if need be, and runs the migrations that it has not had. Its user_version counts those it has.
func Open(path string, migrations ...string) (*DB, error) {
	// With synchronous=FULL a commit returns only when it is on the disk.
	writer, err := pool(path, "_journal_mode=WAL&_synchronous=FULL&_foreign_keys=on&_txlock=immediate&_cache_size=-65536", 1)
	if err != nil {
		return nil, err
	}
	db := &DB{Writer: writer}
	err = db.Write(func(tx *sql.Tx) error { return migrate(tx, migrations) })
	if err == nil {
		// The checkpoint syncs what a killed process wrote but did not sync, before anyone is told of it.
		_, err = writer.Exec("PRAGMA wal_checkpoint; PRAGMA wal_autocheckpoint = 10000; PRAGMA temp_store = MEMORY")
	}
	if err == nil {
		db.Readers, err = OpenReadOnly(path)
	}
	if err != nil {
		writer.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return db, nil
}

// OpenReadOnly reads a file that exists, even while a service writes to it.
func OpenReadOnly(path string) (*sql.DB, error) {
	return pool(path, "mode=ro", 2*runtime.GOMAXPROCS(0))
}

func pool(path, options string, size int) (*sql.DB, error) {
	file := (&url.URL{Path: path}).EscapedPath()
	db, err := sql.Open("sqlite3", "file:"+file+"?_busy_timeout=5000&_stmt_cache_size=32&"+options)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db, nil
}

func migrate(tx *sql.Tx, migrations []string) error {
	var version int
	if err := tx.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if version > len(migrations) {
		return fmt.Errorf("its schema has version %d, and this program knows only up to %d", version, len(migrations))
	}
	for ; version < len(migrations); version++ {
		if _, err := tx.Exec(fmt.Sprintf("%s; PRAGMA user_version = %d", migrations[version], version+1)); err != nil {
			return fmt.Errorf("migration %d: %w", version+1, err)
		}
	}
	return nil
}

// Write commits all that change does, or nothing if it fails.
func (db *DB) Write(change func(*sql.Tx) error) error {
	tx, err := db.Writer.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := change(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Close closes the writer last, so that it folds the write-ahead log into the file.
func (db *DB) Close() error {
	db.Readers.Close()
	return db.Writer.Close()
}

// Querier is a *sql.DB or a *sql.Tx.
type Querier interface {
	Query(query string, args ...any) (*sql.Rows, error)
}

// All reads every row of a query. columns says where in a T each column goes.
func All[T any](db Querier, columns func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		if err := rows.Scan(columns(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

// UnixTime scans a column of Unix seconds.
type UnixTime time.Time

// Scan implements sql.Scanner.
func (t *UnixTime) Scan(column any) error {
	seconds, ok := column.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", column)
	}
	*t = UnixTime(time.Unix(seconds, 0).UTC())
	return nil
}
