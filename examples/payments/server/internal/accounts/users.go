// Package accounts is the account service: users, their devices and their sessions.
package accounts

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"sealane/examples/payments/internal/database"
	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/password"
	"sealane/examples/payments/internal/peers"
	"sealane/examples/payments/internal/throttle"
	"sealane/examples/payments/internal/web"
)

//go:embed schema.sql
var schema string

var (
	usernamePattern  = regexp.MustCompile(`^[a-z0-9_-]{3,32}$`)
	errUsername      = web.Invalid("username", "A username has 3 to 32 characters: letters a to z, digits, _ and -.")
	errUsernameTaken = &web.Problem{
		Status: http.StatusConflict, Code: "username-taken", Detail: "That username is taken.", Field: "username",
	}
)

// Service holds the accounts.
type Service struct {
	db      *database.DB
	guesses *throttle.Throttle

	// peersMu makes a change to the devices and the change to the folder one step.
	peersMu sync.Mutex
	peers   peers.Folder
}

// Open opens or makes the database. Call TakeOver before serving.
func Open(path string) (*Service, error) {
	db, err := database.Open(path, schema)
	if err != nil {
		return nil, err
	}
	return &Service{db: db, guesses: throttle.New(10, time.Minute)}, nil
}

// Close closes the database.
func (s *Service) Close() error { return s.db.Close() }

// record is a user with the hash of their password.
type record struct {
	directory.User
	passwordHash string
}

func newUser(username, name string, merchant bool) (record, error) {
	// The ledger knows users by id. A counter would hand an id, and its money, out again after a restored backup.
	id := 1 + rand.Int64N(math.MaxInt64)
	user := directory.User{ID: id, Username: directory.Fold(username), Name: strings.TrimSpace(name), Merchant: merchant}
	if !usernamePattern.MatchString(user.Username) {
		return record{}, errUsername
	}
	return record{User: user}, web.CheckLine("name", user.Name, 1, 80)
}

func newCustomer(ctx context.Context, username, name, secret string) (record, error) {
	user, err := newUser(username, name, false)
	if err == nil {
		err = web.CheckLine("password", secret, 10, 256)
	}
	if err == nil {
		user.passwordHash, err = password.Hash(ctx, secret)
	}
	return user, err
}

func (r record) insert(tx *sql.Tx) error {
	err := tx.QueryRow(`INSERT INTO users VALUES (?, ?, ?, ?, ?) ON CONFLICT (username) DO NOTHING RETURNING id`,
		r.ID, r.Username, r.Name, r.Merchant, r.passwordHash).Scan(&r.ID)
	if errors.Is(err, sql.ErrNoRows) {
		return errUsernameTaken
	}
	return err
}

// AddMerchant adds someone whom customers can pay.
func (s *Service) AddMerchant(username, name string) (directory.User, error) {
	return s.add(newUser(username, name, true))
}

// AddCustomer adds a customer who has no device yet.
func (s *Service) AddCustomer(ctx context.Context, username, name, secret string) (directory.User, error) {
	return s.add(newCustomer(ctx, username, name, secret))
}

func (s *Service) add(user record, err error) (directory.User, error) {
	if err == nil {
		err = s.db.Write(user.insert)
	}
	return user.User, err
}

// find returns a record with the ID 0 if there is no such user.
func (s *Service) find(username string) (record, error) {
	user := record{User: directory.User{Username: directory.Fold(username)}}
	err := s.db.Readers.QueryRow(`SELECT id, name, merchant, password_hash FROM users WHERE username = ?`, user.Username).
		Scan(&user.ID, &user.Name, &user.Merchant, &user.passwordHash)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return user, err
}

func (s *Service) merchants() ([]directory.Profile, error) {
	return database.All(s.db.Readers, func(p *directory.Profile) []any { return []any{&p.Username, &p.Name} },
		`SELECT username, name FROM users WHERE merchant ORDER BY name`)
}
