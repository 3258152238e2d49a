package accounts

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"sealane/examples/payments/internal/devicekey"
	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/password"
	"sealane/examples/payments/internal/web"
)

var (
	errCredentials = web.Refuse(http.StatusUnauthorized, "bad-credentials", "The username or password is wrong.")
	errNoCustomer  = web.Refuse(http.StatusNotFound, "unknown-account", "No customer has that username.")
)

// Public is the API behind the gateway.
func (s *Service) Public() http.Handler {
	return web.Routes(map[string]web.Handler{
		"POST /v1/signup":          s.signUp,
		"POST /v1/login":           s.logIn,
		"POST /v1/logout":          s.withSession(s.logOut),
		"GET /v1/devices":          s.withSession(s.listDevices),
		"DELETE /v1/devices/{id}":  s.withSession(s.revokeDevice),
		"GET /v1/users/{username}": s.withSession(s.showCustomer),
		"GET /v1/merchants":        s.withSession(s.listMerchants),
	})
}

// Internal is the API for directory.Client.
func (s *Service) Internal() http.Handler {
	return web.Routes(map[string]web.Handler{"GET /parties": s.withSession(s.showParties)})
}

func (s *Service) withSession(handle func(http.ResponseWriter, *http.Request, session) error) web.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.authenticate(r)
		if err != nil {
			return err
		}
		return handle(w, r, caller)
	}
}

type deviceForm struct {
	Name      string         `json:"name"`
	PublicKey jsontext.Value `json:"public_key"`
}

func (form deviceForm) check(r *http.Request) (applicant, error) {
	keys, err := devicekey.Parse(form.PublicKey, r.Header.Get(directory.SenderKey))
	if err != nil {
		return applicant{}, web.Invalid("device.public_key", fmt.Sprintf("The device's public key is refused: %v.", err))
	}
	name := strings.TrimSpace(form.Name)
	return applicant{name, keys}, web.CheckLine("device.name", name, 1, 80)
}

func (s *Service) signUp(w http.ResponseWriter, r *http.Request) error {
	var form struct {
		Username string     `json:"username"`
		Name     string     `json:"name"`
		Password string     `json:"password"`
		Device   deviceForm `json:"device"`
	}
	if err := web.Read(w, r, &form); err != nil {
		return err
	}
	device, err := form.Device.check(r)
	if err != nil {
		return err
	}
	user, err := newCustomer(r.Context(), form.Username, form.Name, form.Password)
	if err != nil {
		return err
	}
	granted, err := s.admit(user, true, device)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, granted)
}

func (s *Service) logIn(w http.ResponseWriter, r *http.Request) error {
	var form struct {
		Username string     `json:"username"`
		Password string     `json:"password"`
		Device   deviceForm `json:"device"`
	}
	if err := web.Read(w, r, &form); err != nil {
		return err
	}
	device, err := form.Device.check(r)
	if err != nil {
		return err
	}
	user, err := s.find(form.Username)
	if err != nil {
		return err
	}
	if err := s.checkPassword(w, r, user, form.Password, device.keys.ID); err != nil {
		return err
	}
	granted, err := s.admit(user, false, device)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, granted)
}

// checkPassword treats a user who does not exist like one who does, in its answers, its work and its throttling.
func (s *Service) checkPassword(w http.ResponseWriter, r *http.Request, user record, secret, device string) error {
	if !usernamePattern.MatchString(user.Username) {
		return errCredentials
	}
	// Keys are free, so all strangers share one allowance for a username. Each of the user's own devices has another,
	// so strangers cannot lock the user out.
	allowance := user.Username
	if enrolled, err := s.isEnrolled(user.ID, device); err != nil {
		return err
	} else if enrolled {
		allowance += " " + device
	}
	// The attempt is taken first, or guesses sent together would all get in.
	if wait := s.guesses.Take(allowance); wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		return web.Refuse(http.StatusTooManyRequests, "too-many-attempts", "Too many wrong passwords. Try again in a minute.")
	}
	right, err := password.Verify(r.Context(), secret, user.passwordHash)
	if err == nil && !right {
		return errCredentials
	}
	s.guesses.Refund(allowance)
	return err
}

func (s *Service) logOut(w http.ResponseWriter, _ *http.Request, caller session) error {
	if err := s.closeSession(caller); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Service) listDevices(w http.ResponseWriter, _ *http.Request, caller session) error {
	devices, err := s.devicesOf(caller)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, map[string]any{"devices": devices})
}

func (s *Service) revokeDevice(w http.ResponseWriter, r *http.Request, caller session) error {
	if err := s.revoke(caller.user.ID, r.PathValue("id")); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Service) showCustomer(w http.ResponseWriter, r *http.Request, _ session) error {
	user, err := s.find(r.PathValue("username"))
	if err != nil {
		return err
	}
	if user.ID == 0 || user.Merchant {
		return errNoCustomer
	}
	return web.Reply(w, http.StatusOK, user.Profile())
}

func (s *Service) listMerchants(w http.ResponseWriter, _ *http.Request, _ session) error {
	merchants, err := s.merchants()
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, map[string]any{"merchants": merchants})
}

func (s *Service) showParties(w http.ResponseWriter, r *http.Request, caller session) error {
	parties := directory.Parties{Caller: caller.user}
	if username := r.URL.Query().Get("other"); username != "" {
		other, err := s.find(username)
		if err != nil {
			return err
		}
		if other.ID != 0 {
			parties.Other = &other.User
		}
	}
	return web.Reply(w, http.StatusOK, parties)
}
