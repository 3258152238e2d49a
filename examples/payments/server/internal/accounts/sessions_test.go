package accounts

import (
	"bytes"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"sealane/examples/payments/internal/devicekey"
	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/peers"
)

func TestSessionsExpireAndNoSecretIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		s, err := Open(filepath.Join(folder, "accounts.db"))
		if err != nil {
			t.Fatal(err)
		}
		s.TakeOver(peers.Folder(folder))
		user, _ := newCustomer(t.Context(), "customer", "A customer", "a long password")
		// A thumbprint can start with a dash.
		granted, err := s.admit(user, true, applicant{"Laptop", devicekey.Keys{ID: "-key", File: []byte("{}")}})
		if _, missing := os.Stat(filepath.Join(folder, "-key.pub")); err != nil || missing != nil {
			t.Fatal(err, missing)
		}
		expect := func(key string, want error) {
			t.Helper()
			r := httptest.NewRequest("GET", "/", nil)
			r.Header.Set("Authorization", "Bearer "+granted.Token)
			r.Header.Set(directory.SenderKey, key)
			if _, err := s.authenticate(r); err != want {
				t.Errorf("with the key %q: got %v, want %v", key, err, want)
			}
		}
		expect("", directory.ErrNoSession) // The device has no encryption key.
		time.Sleep(time.Until(granted.ExpiresAt) - time.Second)
		expect("-key", nil)
		time.Sleep(time.Second)
		expect("-key", directory.ErrNoSession)

		s.Close()
		stored, _ := os.ReadFile(filepath.Join(folder, "accounts.db"))
		for text, want := range map[string]bool{"A customer": true, "a long password": false, granted.Token: false} {
			if bytes.Contains(stored, []byte(text)) != want {
				t.Errorf("%q is stored: %v", text, !want)
			}
		}
	})
}
