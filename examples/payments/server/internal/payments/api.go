// Package payments is the payment service: the ledger's HTTP API.
package payments

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/ledger"
	"sealane/examples/payments/internal/web"
)

const (
	currency    = "EUR"
	defaultPage = 50
	largestPage = 200
)

type service struct {
	ledger   *ledger.Ledger
	accounts *directory.Client
}

// API is the API behind the gateway.
func API(l *ledger.Ledger, accounts *directory.Client) http.Handler {
	s := service{l, accounts}
	return web.Routes(map[string]web.Handler{
		"GET /v1/balance":      s.balance,
		"GET /v1/history":      s.history,
		"POST /v1/deposits":    s.post(ledger.Deposit, ""),
		"POST /v1/withdrawals": s.post(ledger.Withdrawal, ""),
		"POST /v1/transfers":   s.post(ledger.Transfer, "to"),
		"POST /v1/payments":    s.post(ledger.Payment, "merchant"),
	})
}

func (s service) balance(w http.ResponseWriter, r *http.Request) error {
	parties, err := s.accounts.Identify(r, "")
	if err != nil {
		return err
	}
	balance, err := s.ledger.Balance(parties.Caller.ID)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, struct {
		Balance  int64  `json:"balance"`
		Currency string `json:"currency"`
	}{balance, currency})
}

func (s service) history(w http.ResponseWriter, r *http.Request) error {
	parties, err := s.accounts.Identify(r, "")
	if err != nil {
		return err
	}
	before, badBefore := parameter(r, "before", math.MaxInt64, math.MaxInt64)
	limit, badLimit := parameter(r, "limit", defaultPage, largestPage)
	if err := cmp.Or(badBefore, badLimit); err != nil {
		return err
	}
	var page struct {
		Entries []ledger.Entry `json:"entries"`
		Next    *int64         `json:"next"`
	}
	// One entry too many shows that there is another page.
	if page.Entries, err = s.ledger.History(parties.Caller.ID, before, int(limit)+1); err != nil {
		return err
	}
	if len(page.Entries) > int(limit) {
		page.Entries, page.Next = page.Entries[:limit], &page.Entries[limit-1].ID
	}
	return web.Reply(w, http.StatusOK, page)
}

func parameter(r *http.Request, name string, absent, largest int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < 1 || value > largest {
		return 0, web.Malformed(name, fmt.Sprintf("The parameter %q must be a whole number from 1 to %d.", name, largest))
	}
	return value, nil
}

// post serves one kind of order. payeeField is the field that names who is paid, if anyone is.
func (s service) post(kind ledger.Kind, payeeField string) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		order := ledger.Order{Kind: kind}
		payee, badOrder := readOrder(w, r, &order, payeeField)
		parties, err := s.accounts.Identify(r, payee)
		if err := cmp.Or(err, badOrder); err != nil {
			return err
		}
		// Even an order for nobody goes to the ledger, which alone knows what became of its key.
		order.Owner, order.Other = parties.Caller, directory.User{Username: payee}
		if parties.Other != nil && parties.Other.Merchant == (kind == ledger.Payment) {
			order.Other = *parties.Other
		}
		receipt, err := s.ledger.Post(r.Context(), order)
		if receipt.Replayed {
			w.Header().Set("Idempotent-Replay", "true")
		}
		if err != nil {
			return explain(err, kind, payeeField)
		}
		return web.Reply(w, http.StatusCreated, receipt.Entry)
	}
}

func readOrder(w http.ResponseWriter, r *http.Request, order *ledger.Order, payeeField string) (payee string, err error) {
	var form struct {
		To       *string `json:"to"`
		Merchant *string `json:"merchant"`
		Amount   int64   `json:"amount"`
		Note     string  `json:"note"`
	}
	if err := web.Read(w, r, &form); err != nil {
		return "", err
	}
	for field, value := range map[string]*string{"to": form.To, "merchant": form.Merchant} {
		if value != nil && field != payeeField {
			return "", web.Invalid(field, fmt.Sprintf("A %s has no field %q.", order.Kind, field))
		} else if value != nil {
			payee = directory.Fold(*value)
		}
	}
	if payeeField != "" && (payee == "" || len(payee) > 128) {
		return "", web.Invalid(payeeField, fmt.Sprintf("The field %q must have the username of who is paid.", payeeField))
	}
	keys := r.Header.Values("Idempotency-Key")
	if len(keys) != 1 || len(keys[0]) < 8 || len(keys[0]) > 128 || strings.ContainsFunc(keys[0], isNotVisibleASCII) {
		return "", web.Malformed("Idempotency-Key", "Send one Idempotency-Key header, of 8 to 128 visible ASCII characters.")
	}
	order.Key, order.Amount, order.Note = keys[0], form.Amount, form.Note
	return payee, web.CheckLine("note", form.Note, 0, 140)
}

func isNotVisibleASCII(c rune) bool { return c < '!' || c > '~' }

func unknownPayee(kind ledger.Kind, field string) error {
	detail := "No customer has that username."
	if kind == ledger.Payment {
		detail = "No merchant has that username."
	}
	return &web.Problem{Status: http.StatusNotFound, Code: "unknown-account", Detail: detail, Field: field}
}

func explain(err error, kind ledger.Kind, payeeField string) error {
	switch err {
	case ledger.ErrUnknownPayee:
		return unknownPayee(kind, payeeField)
	case ledger.ErrAmount:
		return web.Invalid("amount", fmt.Sprintf("The amount must be from 1 to %d minor units.", ledger.MaxAmount))
	case ledger.ErrSameAccount:
		return web.Invalid(payeeField, "You cannot send money to yourself.")
	case ledger.ErrBalanceLimit:
		return web.Invalid("amount", "The receiving account cannot hold that much more.")
	case ledger.ErrInsufficientFunds:
		return &web.Problem{
			Status: http.StatusUnprocessableEntity, Code: "insufficient-funds", Field: "amount",
			Detail: "Your balance is too low for that amount.",
		}
	case ledger.ErrKeyReused:
		return web.Refuse(http.StatusConflict, "idempotency-conflict", "That Idempotency-Key was used for another order.")
	}
	return err
}
