package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestPaying(t *testing.T) {
	onBothProfiles(t, func(t *testing.T, s *server) {
		d := s.newDevice(t)
		payer, payee := d.open(d.signUp("payer")), d.open(d.signUp("payee"))
		payer.call("GET /v1/history", "").is(200, `{"entries":[],"next":null}`)
		payer.call("GET /v1/users/Payee", "").is(200, `{"username":"payee","name":"Customer payee"}`)
		payer.call("GET /v1/merchants", "").is(200, "Sample Coffee Bar")
		payer.call("POST /v1/deposits", `{"amount":1000}`).is(201, `"balance":1000,"counterparty":null`)
		payer.call("POST /v1/withdrawals", "\ufeff{\r\n\"amount\": 100\r\n}\r\n").is(201, `"amount":-100,"balance":900`)
		payer.call("POST /v1/payments", `{"merchant":"coffee","amount":50}`).is(201, `"balance":850`, "Sample Coffee Bar")

		const key, transfer = "Idempotency-Key", `{"to":"PAYEE","amount":850,"note":"<b>'🎁'</b>"}`
		first := payer.call("POST /v1/transfers", transfer, key, "the-same").is(201, `"balance":0,`)
		again := payer.call("POST /v1/transfers", transfer, key, "the-same").is(201, string(first.body))
		if first.header.Get("Idempotent-Replay") != "" || again.header.Get("Idempotent-Replay") != "true" {
			t.Error(first.header, again.header)
		}
		payer.call("POST /v1/deposits", `{"amount":850}`, key, "the-same").is(409, "idempotency-conflict")
		payee.call("POST /v1/deposits", `{"amount":1}`, key, "the-same").is(201, `"balance":851`)
		payee.call("GET /v1/history", "").is(200, `"amount":850`, "Customer payer", `<b>'🎁'</b>`)

		var amounts []int64
		for query, pages := "", 1; ; pages++ {
			var page struct {
				Entries []struct{ Amount int64 }
				Next    *int64
			}
			json.Unmarshal(payer.call("GET /v1/history?limit=2"+query, "").is(200).body, &page)
			for _, entry := range page.Entries {
				amounts = append(amounts, entry.Amount)
			}
			if page.Next == nil || pages > 2 {
				if pages != 2 || !slices.Equal(amounts, []int64{-850, -50, -100, 1000}) {
					t.Errorf("%d pages: %v", pages, amounts)
				}
				break
			}
			query = fmt.Sprint("&before=", *page.Next)
		}
	})
}

// A try that was held up on the way must not succeed after its retry was refused.
func TestARefusalIsFinal(t *testing.T) {
	t.Parallel()
	s := newServer(t, "lane")
	d := s.newDevice(t)
	payer := d.open(d.signUp("payer"))
	const key = "Idempotency-Key"
	try := func(replay string) {
		t.Helper()
		for _, got := range []answer{
			payer.call("POST /v1/withdrawals", `{"amount":5}`, key, "no-funds").is(422, "insufficient-funds"),
			payer.call("POST /v1/transfers", `{"to":"later","amount":5}`, key, "no-payee").is(404, "unknown-account"),
		} {
			if got.header.Get("Idempotent-Replay") != replay {
				t.Errorf("%s: %v", got.request, got.header)
			}
		}
	}
	try("")
	payer.call("POST /v1/deposits", `{"amount":100}`).is(201)
	d.signUp("later").is(201)
	s.restart()
	payer = d.open(d.logIn("payer", secret))
	try("true")
	payer.call("POST /v1/transfers", `{"to":"savings","amount":5}`, key, "no-payee").is(409, "idempotency-conflict")

	// What is wrong in the request itself is wrong at every try, so it leaves the key free.
	payer.call("POST /v1/transfers", `{"to":"later","amount":0}`, key, "mistyped").is(422, `"invalid"`)
	payer.call("POST /v1/transfers", `{"to":"later","amount":5}`, key, "mistyped").is(201, `"balance":95,`)
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	d := newServer(t, "lane").newDevice(t)
	user := d.open(d.logIn("demo", "sealed-and-sound"))
	before := user.call("GET /v1/history", "").is(200, "Opening deposit")
	field := func(name string) string { return fmt.Sprintf(`"field":%q`, name) }

	for _, amount := range strings.Fields(`0 -1 -0 1.5 1.0 1e2 "5" null true [5] 100000001 9223372036854775807 99999999999999999999`) {
		user.call("POST /v1/deposits", `{"amount":`+amount+`}`).is(422, `"invalid"`, field("amount"))
	}
	for _, c := range []struct {
		path, body  string
		status      int
		code, field string
	}{
		{"deposits", ``, 400, "invalid", "body"},
		{"deposits", `[]`, 400, "invalid", "body"},
		{"deposits", `{}`, 422, "invalid", "amount"},
		{"deposits", `{"amount":1}{"amount":2}`, 400, "invalid", "body"},
		{"deposits", `{"amount":1,"amount":2}`, 400, "invalid", "amount"},
		{"deposits", `{"Amount":1}`, 422, "invalid", "Amount"},
		{"deposits", `{"amount":1,"to":"savings"}`, 422, "invalid", "to"},
		{"deposits", `{"amount":1,"note":"` + "\xe9" + `"}`, 400, "invalid", "body"},
		{"deposits", `{"amount":1,"note":"a\u0000"}`, 422, "invalid", "note"},
		{"deposits", `{"amount":1,"note":"a\u2028b"}`, 422, "invalid", "note"},
		{"deposits", `{"amount":1,"note":"` + strings.Repeat("é", 141) + `"}`, 422, "invalid", "note"},
		{"deposits", `{"amount":1}` + strings.Repeat(" ", 40_000), 400, "invalid", "body"},
		{"withdrawals", `{"amount":100000000}`, 422, "insufficient-funds", "amount"},
		{"transfers", `{"amount":1}`, 422, "invalid", "to"},
		{"transfers", `{"amount":1,"to":7}`, 422, "invalid", "to"},
		{"transfers", `{"amount":1,"to":"demo"}`, 422, "invalid", "to"},
		{"transfers", `{"amount":1,"to":"coffee"}`, 404, "unknown-account", "to"},
		{"transfers", `{"amount":1,"to":"savings&other=' OR 1 --"}`, 404, "unknown-account", "to"},
		{"payments", `{"amount":1,"merchant":"savings"}`, 404, "unknown-account", "merchant"},
	} {
		user.call("POST /v1/"+c.path, c.body).is(c.status, `"code":"`+c.code, field(c.field))
	}
	for _, key := range []string{"", "short", "with a space", "clé-numéro-un", strings.Repeat("k", 129)} {
		user.call("POST /v1/deposits", `{"amount":1}`, "Idempotency-Key", key).is(400, field("Idempotency-Key"))
	}
	for _, query := range []string{"limit=0", "limit=201", "limit=x", "before=-1"} {
		user.call("GET /v1/history?"+query, "").is(400, `"invalid"`)
	}
	user.call("GET /v1/history", "").is(200, string(before.body))

	for name, values := range map[string][]string{
		"username": {"ab", "a b c", "../peers", strings.Repeat("a", 33)},
		"name":     {" ", "two\nlines", "two\u2029paragraphs", strings.Repeat("a", 81)},
		"password": {"too short", strings.Repeat("a", 257)},
	} {
		for _, value := range values {
			form := map[string]any{"username": "newcomer", "name": "A newcomer", "password": secret}
			form[name] = value
			d.enter("/v1/signup", form).is(422, field(name))
		}
	}
	user.call("GET /v1/users/newcomer", "").is(404, "unknown-account")
}
