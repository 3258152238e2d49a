// Package devicekey checks the public keys that a device offers, before the gateway is given them.
package devicekey

import (
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const maxKeys = 16

var errPrivate = errors.New("it holds a private key; send the .pub file, and replace this key")

// Keys is what the gateway needs to know a device.
type Keys struct {
	// ID is the signing key's RFC 7638 thumbprint, and Sealane-Sender-Key on the profile lane.
	ID string
	// EncryptionID is the P-256 encryption key's, if there is one, and Sealane-Sender-Key on the profile ecies.
	EncryptionID string
	// File is a JWK Set of just those keys, written anew: none of the device's bytes reach the gateway.
	File []byte
}

// Parse reads a JWK Set. provenID names the key with which the gateway saw the sender sign.
func Parse(set []byte, provenID string) (Keys, error) {
	var offered struct {
		Keys   []map[string]any `json:"keys"`
		Locked jsontext.Value   `json:"locked"`
	}
	if json.Unmarshal(set, &offered) != nil || len(offered.Keys) == 0 || len(offered.Keys) > maxKeys {
		return Keys{}, fmt.Errorf("it must be a JWK Set: an object with 1 to %d keys", maxKeys)
	}
	if offered.Locked != nil {
		return Keys{}, errPrivate
	}
	var signing, encryption *jose.JSONWebKey
	for _, members := range offered.Keys {
		key, err := parseKey(members)
		switch {
		case err != nil:
			return Keys{}, err
		case key == nil:
		case key.Use != "enc" && key.KeyID == provenID:
			signing = key
		case key.Use == "enc" && encryption == nil && key.KeyID != provenID:
			encryption = key
		}
	}
	if signing == nil {
		return Keys{}, errors.New("it lacks the Ed25519 or P-256 key that signed this request")
	}

	signing.Use = "sig"
	keys, kept := Keys{ID: signing.KeyID}, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{*signing}}
	if encryption != nil {
		keys.EncryptionID, kept.Keys = encryption.KeyID, append(kept.Keys, *encryption)
	}
	var err error
	keys.File, err = json.Marshal(kept)
	return keys, err
}

// parseKey returns nil for a type of key that the gateway never needs from a sender.
func parseKey(members map[string]any) (*jose.JSONWebKey, error) {
	for _, name := range []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k", "priv"} {
		if _, found := members[name]; found {
			return nil, errPrivate
		}
	}
	curve := members["crv"]
	if curve != "Ed25519" && curve != "P-256" {
		return nil, nil
	}
	invalid := fmt.Errorf("its %s key is not valid", curve)
	needed := map[string]any{}
	for _, name := range []string{"kty", "crv", "x", "y", "use"} {
		needed[name] = members[name]
	}
	// go-jose refuses a P-256 point off the curve, and an Ed25519 point of small order, for which anyone can sign.
	var key jose.JSONWebKey
	if text, err := json.Marshal(needed); err != nil || key.UnmarshalJSON(text) != nil {
		return nil, invalid
	}
	if key.Use != "" && key.Use != "sig" && (key.Use != "enc" || curve != "P-256") {
		return nil, invalid
	}
	thumbprint, err := key.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, invalid
	}
	key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	return &key, nil
}
