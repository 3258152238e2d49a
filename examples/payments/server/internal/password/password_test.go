package password

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
)

// Of "café au lait", by the reference implementation through argon2-cffi, at another cost than ours.
const reference = "$argon2id$v=19$m=64,t=1,p=2$p+Eu2HS0Q0d1lq4aTTUmRQ$kBS8dBDqa6aLK0WjcpNNe5VccHujFJaOasdMcV0X7bg"

func TestVerify(t *testing.T) {
	own, err := Hash(t.Context(), "caf\u00e9 au lait")
	again, _ := Hash(t.Context(), "caf\u00e9 au lait")
	if err != nil || own == again || !strings.HasPrefix(own, "$argon2id$v=19$m=19456,t=2,p=1$") {
		t.Fatal(own, again, err)
	}
	for _, hash := range []string{own, reference, ""} {
		for guess, right := range map[string]bool{"caf\u00e9 au lait": true, "cafe\u0301 au lait": true, "cafe au lait": false, "": false} {
			if got, err := Verify(t.Context(), guess, hash); err != nil || got != (right && hash != "") {
				t.Errorf("%q against %q: %v, %v", guess, hash, got, err)
			}
		}
	}
	for _, damaged := range []string{"x", own[:30], strings.Replace(own, "t=2", "t=0", 1), own + "!"} {
		if got, err := Verify(t.Context(), "caf\u00e9 au lait", damaged); got || err == nil {
			t.Errorf("%q: %v, %v", damaged, got, err)
		}
	}
}

func TestUnknownUsersCostTheSameAndTheQueueIsBounded(t *testing.T) {
	if c, _, _, err := decode(decoy); c != current || err != nil {
		t.Fatal(c, err)
	}
	defer func(r, a chan struct{}) { running, admitted = r, a }(running, admitted)
	synctest.Test(t, func(t *testing.T) {
		running, admitted = make(chan struct{}), make(chan struct{}, 1) // No free core, and one place to wait.
		ctx, cancel := context.WithCancel(t.Context())
		waited := make(chan error)
		go func() {
			_, err := Verify(ctx, "guess", "")
			waited <- err
		}()
		synctest.Wait()
		if _, err := Hash(ctx, "one too many"); err != ErrBusy {
			t.Errorf("with a full queue: %v", err)
		}
		cancel()
		if err := <-waited; err != context.Canceled {
			t.Errorf("an unknown user did not wait for a core: %v", err)
		}
	})
}
