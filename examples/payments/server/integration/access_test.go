package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var guarded = []string{
	"POST /v1/logout", "GET /v1/devices", "DELETE /v1/devices/x", "GET /v1/users/demo", "GET /v1/merchants",
	"GET /v1/balance", "GET /v1/history", "POST /v1/deposits", "POST /v1/withdrawals", "POST /v1/transfers",
	"POST /v1/payments",
}

func TestAccess(t *testing.T) {
	onBothProfiles(t, func(t *testing.T, s *server) {
		for name, test := range map[string]func(*testing.T, *server){
			"an unknown device reaches only sign-up and log-in": unknownDevice,
			"plain requests are refused":                        plainRequests,
			"log-in takes only lane":                            logInOnLane,
			"a session works only on its device":                stolenToken,
			"a revoked device is refused":                       revocation,
			"a device enrols only keys of its own":              foreignKeys,
		} {
			t.Run(name, func(t *testing.T) { test(t, s) })
		}
	})
}

func unknownDevice(t *testing.T, s *server) {
	known, stranger := s.newDevice(t), s.newDevice(t)
	token := known.open(known.signUp("known")).token
	stranger.logIn("known", "a wrong password").is(401, "bad-credentials")
	stranger.signUp("KNOWN").is(409, "username-taken")
	for _, client := range []*http.Client{stranger.lane, stranger.usual} {
		for _, request := range append(guarded, "GET /v1/login/../balance", "POST /v1/signup/%2e%2e/logout") {
			send(t, client, "http://localhost", request, "", "Authorization", "Bearer "+token).isStopped()
		}
	}
	if exists(s.file("peers/" + stranger.id + ".pub")) {
		t.Error("a refused device was enrolled")
	}
	session{known, token}.call("GET /parties", "").isStopped()
	session{known, token}.call("GET /v1/users/x/parties", "").is(404, "not-found")
}

func plainRequests(t *testing.T, s *server) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(s.file("client/ca.pem"))))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	d := s.newDevice(t)
	token := d.open(d.signUp("plain")).token
	for _, request := range append(guarded, "POST /v1/signup", "POST /v1/login") {
		send(t, client, s.url, request, "{}", "Authorization", "Bearer "+token, "Sealane-Sender-Key", d.id).isStopped()
	}
}

func logInOnLane(t *testing.T, s *server) {
	d := s.newDevice(t)
	d.open(d.signUp("lane"))
	for _, request := range []string{"POST /v1/signup", "POST /v1/login"} {
		got := send(t, d.usual, "http://localhost", request, "{}")
		if s.profile == "lane" {
			got.is(422, "invalid")
		} else if got.refusal() != "forbidden" {
			t.Errorf("%s on %s: %d %s", request, s.profile, got.status, got.body)
		}
	}
}

func stolenToken(t *testing.T, s *server) {
	first, second := s.newDevice(t), s.newDevice(t, "--sign-with", "p256")
	owner := first.open(first.signUp("owner"))
	other := second.open(second.logIn(" Owner", secret)) // Even a device of the same account.
	for _, request := range guarded {
		session{second, owner.token}.call(request, "", "Sealane-Sender-Key", first.id).is(401, "no-session")
	}
	owner.call("GET /v1/balance", "").is(200)
	owner.call("POST /v1/logout", "").is(204)
	owner.call("GET /v1/balance", "").is(401, "no-session")
	other.call("GET /v1/balance", "").is(200)
}

func revocation(t *testing.T, s *server) {
	home, shared := s.newDevice(t), s.newDevice(t)
	keeper := home.open(home.signUp("keeper"))
	lost, guest := shared.open(shared.logIn("keeper", secret)), shared.open(shared.signUp("guest"))
	keeper.call("GET /v1/devices", "").is(200, home.id, shared.id, `"current":true`, `"current":false`)
	guest.call("DELETE /v1/devices/"+home.id, "").is(404, "not-found")

	keeper.call("DELETE /v1/devices/"+shared.id, "").is(204)
	lost.call("GET /v1/balance", "").is(401, "no-session")
	guest.call("GET /v1/balance", "").is(200)

	guest.call("DELETE /v1/devices/"+shared.id, "")
	if got := guest.call("GET /v1/balance", ""); got.status < 400 {
		t.Errorf("a revoked device got %d", got.status)
	}
	eventually(t, "the gateway refuses the device", func() bool { return guest.call("GET /v1/balance", "").refusal() != "" })

	shared.open(shared.logIn("keeper", secret)).call("GET /v1/balance", "").is(200)
	lost.call("GET /v1/balance", "").is(401, "no-session")
}

func foreignKeys(t *testing.T, s *server) {
	victim, thief := s.newDevice(t), s.newDevice(t)
	enrolled := victim.open(victim.signUp("victim"))
	var theirs, own struct{ Keys []json.RawMessage }
	json.Unmarshal(victim.form["public_key"].(json.RawMessage), &theirs)
	json.Unmarshal(thief.form["public_key"].(json.RawMessage), &own)

	thief.form["public_key"] = map[string]any{"keys": theirs.Keys}
	thief.signUp("thief").is(422, "device.public_key", "signed this request")
	thief.form["public_key"] = map[string]any{"keys": append(own.Keys[:1:1], theirs.Keys[1:]...)}
	thief.signUp("thief").is(422, "device.public_key", "another device")
	enrolled.call("GET /v1/users/thief", "").is(404, "unknown-account")

	// A key that has been in use may be known to others, so it stays its device's after a revocation.
	enrolled.call("DELETE /v1/devices/"+victim.id, "")
	eventually(t, "the device is revoked", func() bool { return !exists(s.file("peers/" + victim.id + ".pub")) })
	thief.signUp("thief").is(422, "device.public_key", "another device")
	victim.open(victim.logIn("victim", secret)).call("GET /v1/balance", "").is(200)
	if exists(s.file("peers/" + thief.id + ".pub")) {
		t.Error("a refused device was enrolled")
	}
}

func TestGuessesAreThrottledButTheOwnerIsNotLockedOut(t *testing.T) {
	t.Parallel()
	s := newServer(t, "lane")
	own, strangers := s.newDevice(t), []*device{s.newDevice(t), s.newDevice(t)}
	own.signUp("target").is(201)
	for _, username := range []string{"target", "nobody", "coffee"} {
		statuses := make([]int, 14)
		var guesses sync.WaitGroup
		for i := range statuses {
			guesses.Go(func() { statuses[i] = strangers[i%2].logIn(username, "").status })
		}
		guesses.Wait()
		slices.Sort(statuses)
		if !slices.Equal(statuses, append(slices.Repeat([]int{401}, 10), 429, 429, 429, 429)) {
			t.Errorf("%s: %v", username, statuses)
		}
	}
	if got := strangers[0].logIn("target", secret).is(429, "too-many-attempts"); got.header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	for range 11 {
		own.logIn("target", secret).is(200)
	}
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	s := newServer(t, "lane")
	kept, revoked := s.newDevice(t), s.newDevice(t)
	user := kept.open(kept.signUp("survivor"))
	gone := revoked.open(revoked.logIn("survivor", secret))
	file := func(d *device) string { return s.file("peers/" + d.id + ".pub") }
	stale := must(os.ReadFile(file(revoked)))
	user.call("DELETE /v1/devices/"+revoked.id, "").is(204)
	deposit := func() answer { return user.call("POST /v1/deposits", `{"amount":5}`, "Idempotency-Key", "only-once") }
	first := deposit().is(201)

	for _, part := range []string{"payments", "accounts"} {
		pid := must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(s.file("run/" + part + ".pid")))))))
		syscall.Kill(pid, syscall.SIGKILL)
	}
	eventually(t, "the services are back", func() bool { return deposit().status == 201 })
	deposit().is(201, string(first.body))

	// The folder is the opposite of what the database says.
	s.stop()
	os.WriteFile(file(revoked), stale, 0o600)
	os.Remove(file(kept))
	s.restart()
	user.call("GET /v1/balance", "").is(200, `"balance":5,`)
	gone.call("GET /v1/balance", "").isStopped()
}
