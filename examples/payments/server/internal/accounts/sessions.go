package accounts

import (
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"net/http"
	"strings"
	"time"

	"sealane/examples/payments/internal/directory"
)

const sessionLifetime = 12 * time.Hour

// grant is the answer to a sign-up or a log-in.
type grant struct {
	Token     string            `json:"token"`
	ExpiresAt time.Time         `json:"expires_at"`
	User      directory.Profile `json:"user"`
	Device    device            `json:"device"`
}

type session struct {
	tokenHash []byte
	user      directory.User
	device    string
}

// Only a token's hash is stored and compared, so neither a copy of the database nor a look-up's timing reveals one.
func hashToken(token string) []byte {
	hash := sha256.Sum256([]byte(token))
	return hash[:]
}

func openSession(tx *sql.Tx, user int64, device string) (token string, expiresAt time.Time, err error) {
	now := time.Now().UTC().Truncate(time.Second)
	token, expiresAt = rand.Text(), now.Add(sessionLifetime)
	if _, err = tx.Exec(`DELETE FROM sessions WHERE expires_at <= ?`, now.Unix()); err == nil {
		_, err = tx.Exec(`INSERT INTO sessions VALUES (?, ?, ?, ?)`, hashToken(token), user, device, expiresAt.Unix())
	}
	return token, expiresAt, err
}

// authenticate finds a request's session. The token counts only beside a key of the device that it was given to.
func (s *Service) authenticate(r *http.Request) (session, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return session{}, directory.ErrNoSession
	}
	found := session{tokenHash: hashToken(token)}
	err := s.db.Readers.QueryRow(`SELECT users.id, username, name, device
		FROM sessions JOIN users ON users.id = user JOIN devices ON devices.id = device
		WHERE token_hash = ? AND expires_at > ? AND ? IN (devices.id, encryption_id)`,
		found.tokenHash, time.Now().Unix(), r.Header.Get(directory.SenderKey)).
		Scan(&found.user.ID, &found.user.Username, &found.user.Name, &found.device)
	if errors.Is(err, sql.ErrNoRows) {
		err = directory.ErrNoSession
	}
	return found, err
}

func (s *Service) closeSession(caller session) error {
	_, err := s.db.Writer.Exec(`DELETE FROM sessions WHERE token_hash = ?`, caller.tokenHash)
	return err
}
