// Package directory is how other services ask the account service who a caller is.
package directory

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"sealane/examples/payments/internal/web"
)

// SenderKey is the header in which the gateway names the key that the sender proved to hold. The gateway removes any
// that the sender wrote. It is all that the services know of Sealane.
const SenderKey = "Sealane-Sender-Key"

// ErrNoSession does not say which of its causes applies.
var ErrNoSession = web.Refuse(http.StatusUnauthorized, "no-session", "You are not logged in on this device.")

// User is a customer or a merchant.
type User struct {
	ID       int64  `json:"id"`
	Username string `json:"username"`
	Name     string `json:"name"`
	Merchant bool   `json:"merchant"`
}

// Profile is what other users may see of one.
type Profile struct {
	Username string `json:"username"`
	Name     string `json:"name"`
}

// Profile leaves out what is internal.
func (u User) Profile() Profile { return Profile{Username: u.Username, Name: u.Name} }

// Parties is the caller, and the user that was asked about if there is one.
type Parties struct {
	Caller User  `json:"caller"`
	Other  *User `json:"other"`
}

// Fold gives a username as it is stored.
func Fold(username string) string { return strings.ToLower(strings.TrimSpace(username)) }

// Client asks over the account service's internal socket, to which the gateway has no route.
type Client struct{ transport *http.Transport }

// NewClient connects when it is first used.
func NewClient(socket string) *Client {
	return &Client{&http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       time.Minute,
		ResponseHeaderTimeout: 10 * time.Second,
		DisableCompression:    true,
	}}
}

// Identify checks a request's session, and looks up another user in the same trip. Nothing is cached, so a log-out
// or a revocation holds from the next request on.
func (c *Client) Identify(r *http.Request, other string) (Parties, error) {
	var parties Parties
	ask, err := http.NewRequestWithContext(r.Context(), "GET", "http://accounts/parties?other="+url.QueryEscape(other), nil)
	if err != nil {
		return parties, err
	}
	ask.Header.Set("Authorization", r.Header.Get("Authorization"))
	ask.Header.Set(SenderKey, r.Header.Get(SenderKey))
	answer, err := c.transport.RoundTrip(ask)
	if err != nil {
		return parties, fmt.Errorf("the account service: %w", err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	switch {
	case err != nil:
	case answer.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, &parties)
	case answer.StatusCode == http.StatusUnauthorized:
		err = ErrNoSession
	default:
		err = fmt.Errorf("the account service answered %s", answer.Status)
	}
	return parties, err
}
