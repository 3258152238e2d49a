package accounts

import (
	"database/sql"
	"errors"
	"net/http"
	"time"

	"sealane/examples/payments/internal/database"
	"sealane/examples/payments/internal/devicekey"
	"sealane/examples/payments/internal/peers"
	"sealane/examples/payments/internal/web"
)

var (
	errKeyTaken = web.Invalid("device.public_key", "One of these keys belongs to another device.")
	errNoDevice = web.Refuse(http.StatusNotFound, "not-found", "This account has no such device.")
)

// device is an enrolment as its user sees it.
type device struct {
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	EnrolledAt time.Time `json:"enrolled_at"`
	Current    bool      `json:"current"`
}

// applicant is a device that asks to be enrolled.
type applicant struct {
	name string
	keys devicekey.Keys
}

// TakeOver makes the service the keeper of the gateway's peers folder, and undoes what a crash left there.
func (s *Service) TakeOver(folder peers.Folder) error {
	all, err := database.All(s.db.Readers, func(k *devicekey.Keys) []any { return []any{&k.ID, &k.File} },
		`SELECT id, keys FROM devices WHERE id IN (SELECT device FROM enrolments)`)
	if err != nil {
		return err
	}
	files := make(map[string][]byte, len(all))
	for _, keys := range all {
		files[keys.ID] = keys.File
	}
	s.peers = folder
	return folder.Reconcile(files)
}

// admit enrols a device and opens a session on it, in one transaction with the making of a new user. The gateway is
// told last, so it never trusts a device that the database lacks.
func (s *Service) admit(user record, isNew bool, a applicant) (grant, error) {
	s.peersMu.Lock()
	defer s.peersMu.Unlock()
	granted := grant{User: user.Profile()}
	err := s.db.Write(func(tx *sql.Tx) (err error) {
		if isNew {
			if err = user.insert(tx); err != nil {
				return err
			}
		}
		if granted.Device, err = enrol(tx, user.ID, a); err != nil {
			return err
		}
		granted.Token, granted.ExpiresAt, err = openSession(tx, user.ID, a.keys.ID)
		return err
	})
	if err != nil {
		return grant{}, err
	}
	return granted, s.peers.Put(a.keys.ID, a.keys.File)
}

func enrol(tx *sql.Tx, user int64, a applicant) (device, error) {
	// The gateway takes no key under two names, whatever its use.
	var taken bool
	err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM devices WHERE id != ?1 AND (id = ?2 OR encryption_id IN (?1, ?2)))`,
		a.keys.ID, a.keys.EncryptionID).Scan(&taken)
	if err != nil {
		return device{}, err
	}
	if taken {
		return device{}, errKeyTaken
	}
	_, err = tx.Exec(`INSERT INTO devices VALUES (?, nullif(?, ''), ?)
		ON CONFLICT (id) DO UPDATE SET encryption_id = excluded.encryption_id, keys = excluded.keys`,
		a.keys.ID, a.keys.EncryptionID, a.keys.File)
	if err != nil {
		return device{}, err
	}
	enrolled := device{ID: a.keys.ID, Name: a.name, Current: true}
	err = tx.QueryRow(`INSERT INTO enrolments VALUES (?, ?, ?, ?)
		ON CONFLICT DO UPDATE SET name = excluded.name RETURNING enrolled_at`,
		user, a.keys.ID, a.name, time.Now().Unix()).Scan((*database.UnixTime)(&enrolled.EnrolledAt))
	return enrolled, err
}

// revoke ends an enrolment and its sessions, and has the gateway forget a device that has no other. The gateway is
// told before the commit, so a failure in between leaves the device untrusted.
func (s *Service) revoke(user int64, id string) error {
	s.peersMu.Lock()
	defer s.peersMu.Unlock()
	return s.db.Write(func(tx *sql.Tx) error {
		err := tx.QueryRow(`DELETE FROM enrolments WHERE user = ? AND device = ? RETURNING device`, user, id).Scan(&id)
		if errors.Is(err, sql.ErrNoRows) {
			return errNoDevice
		} else if err != nil {
			return err
		}
		var shared bool
		err = tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM enrolments WHERE device = ?)`, id).Scan(&shared)
		if err != nil || shared {
			return err
		}
		return s.peers.Remove(id)
	})
}

func (s *Service) isEnrolled(user int64, id string) (enrolled bool, err error) {
	err = s.db.Readers.QueryRow(`SELECT EXISTS (SELECT 1 FROM enrolments WHERE user = ? AND device = ?)`, user, id).
		Scan(&enrolled)
	return enrolled, err
}

func (s *Service) devicesOf(caller session) ([]device, error) {
	return database.All(s.db.Readers,
		func(d *device) []any { return []any{&d.ID, &d.Name, (*database.UnixTime)(&d.EnrolledAt), &d.Current} },
		`SELECT device, name, enrolled_at, device = ? FROM enrolments WHERE user = ? ORDER BY enrolled_at, device`,
		caller.device, caller.user.ID)
}
