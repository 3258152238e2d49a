// Package password hashes passwords with Argon2id, in bounded memory.
package password

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"
)

// ErrBusy means that too many passwords are waiting to be hashed.
var ErrBusy = errors.New("too many passwords are waiting to be hashed")

type cost struct {
	memoryKiB, passes uint32
	lanes             uint8
}

// The OWASP Password Storage Cheat Sheet's setting. Each hash records its cost, so this can be raised.
var current = cost{memoryKiB: 19 << 10, passes: 2, lanes: 1}

const (
	costFormat = "m=%d,t=%d,p=%d"
	prefix     = "$argon2id$v=19$"
	saltSize   = 16
	keySize    = 32
)

// A flood of log-ins gets half the cores and a short queue, so that sessions can still be checked.
var (
	running  = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))
	admitted = make(chan struct{}, 64*cap(running))
)

var (
	base64Raw = base64.RawStdEncoding
	decoy     = encode(make([]byte, saltSize), make([]byte, keySize))
)

// Hash returns a salted hash in the PHC string format.
func Hash(ctx context.Context, password string) (string, error) {
	salt := make([]byte, saltSize)
	rand.Read(salt)
	key, err := derive(ctx, password, salt, current)
	if err != nil {
		return "", err
	}
	return encode(salt, key), nil
}

// Verify checks a password. An empty hash, for a user who does not exist, matches nothing and takes just as long.
func Verify(ctx context.Context, password, hash string) (bool, error) {
	if hash == "" {
		_, err := Verify(ctx, password, decoy)
		return false, err
	}
	c, salt, want, err := decode(hash)
	if err != nil {
		return false, err
	}
	key, err := derive(ctx, password, salt, c)
	return err == nil && subtle.ConstantTimeCompare(key, want) == 1, err
}

func derive(ctx context.Context, password string, salt []byte, c cost) ([]byte, error) {
	select {
	case admitted <- struct{}{}:
		defer func() { <-admitted }()
	default:
		return nil, ErrBusy
	}
	select {
	case running <- struct{}{}:
		defer func() { <-running }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Keyboards differ in how they compose an accented letter.
	secret := norm.NFC.AppendString(nil, password)
	defer clear(secret)
	return argon2.IDKey(secret, salt, c.passes, c.memoryKiB, c.lanes, keySize), nil
}

func encode(salt, key []byte) string {
	return prefix + fmt.Sprintf(costFormat, current.memoryKiB, current.passes, current.lanes) +
		"$" + base64Raw.EncodeToString(salt) + "$" + base64Raw.EncodeToString(key)
}

func decode(hash string) (c cost, salt, key []byte, err error) {
	rest, ok := strings.CutPrefix(hash, prefix)
	if parts := strings.Split(rest, "$"); ok && len(parts) == 3 {
		_, badCost := fmt.Sscanf(parts[0], costFormat, &c.memoryKiB, &c.passes, &c.lanes)
		salt, badSalt := base64Raw.DecodeString(parts[1])
		key, badKey := base64Raw.DecodeString(parts[2])
		if errors.Join(badCost, badSalt, badKey) == nil && c.passes > 0 && c.lanes > 0 {
			return c, salt, key, nil
		}
	}
	return cost{}, nil, nil, errors.New("a stored password hash is damaged")
}
