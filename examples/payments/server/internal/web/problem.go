// Package web is the HTTP plumbing that both services share.
package web

import (
	"errors"
	"log/slog"
	"net/http"
)

// Problem is a refusal that is fit to show to the caller (RFC 9457).
type Problem struct {
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	Field  string `json:"field,omitempty"`
}

func (p *Problem) Error() string { return p.Detail }

// Refuse makes a Problem that concerns no single field.
func Refuse(status int, code, detail string) *Problem {
	return &Problem{Status: status, Code: code, Detail: detail}
}

// Invalid refuses the value of one field.
func Invalid(field, detail string) *Problem {
	return &Problem{Status: http.StatusUnprocessableEntity, Code: "invalid", Detail: detail, Field: field}
}

// Malformed refuses a request that could not be read.
func Malformed(field, detail string) *Problem {
	return &Problem{Status: http.StatusBadRequest, Code: "invalid", Detail: detail, Field: field}
}

var (
	errNotFound    = Refuse(http.StatusNotFound, "not-found", "The API has no such method and path.")
	errUnavailable = Refuse(http.StatusServiceUnavailable, "unavailable", "The service is unavailable. Try again.")
)

// Handler answers a request, or returns an error. A *Problem goes to the caller, and any other error only to the log.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	problem, ok := errors.AsType[*Problem](err)
	if !ok {
		problem = errUnavailable
		if r.Context().Err() == nil {
			slog.Error("request failed", "route", r.Pattern, "error", err)
		}
	}
	if problem.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = write(w, problem.Status, "application/problem+json", problem) // A Problem always encodes.
}

// Routes serves handlers by their http.ServeMux patterns.
func Routes(handlers map[string]Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", Handler(func(http.ResponseWriter, *http.Request) error { return errNotFound }))
	for pattern, handler := range handlers {
		mux.Handle(pattern, handler)
	}
	return mux
}
