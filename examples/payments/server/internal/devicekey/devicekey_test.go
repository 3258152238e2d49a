package devicekey

import (
	"strings"
	"testing"
)

const (
	// The key and its thumbprint are those of RFC 8037, appendix A.
	ed   = `{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}`
	edID = "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"
	// These are from `sealane keygen`.
	p256   = `{"kty":"EC","crv":"P-256","x":"tpxWybS9c6aQtSE32ABNHjHyb2UbZGj2orRUfohKXNg","y":"hZ4ycTXHCcpy2DAqIzGc6SQlhRplaEFAZUZ8IwE78Vc"}`
	p256ID = "kB-zFSoA91uX-lTOO5juIJfC7Ki2dW9MhxO23b_Jg0M"
)

func set(keys ...string) string { return `{"sealane":1,"keys":[` + strings.Join(keys, ",") + `]}` }

func with(key, member string) string { return "{" + member + "," + key[1:] }

func TestOnlyTheNeededKeysAreKept(t *testing.T) {
	offered := set(`{"kty":"AKP","pub":"dropped"}`, with(ed, `"kid":"dropped","x5c":["dropped"]`), with(p256, `"use":"enc"`))
	keys, err := Parse([]byte(offered), edID)
	if err != nil || keys.ID != edID || keys.EncryptionID != p256ID || strings.Contains(string(keys.File), "dropped") {
		t.Fatalf("%s, %v", keys, err)
	}
	if again, err := Parse(keys.File, edID); err != nil || string(again.File) != string(keys.File) {
		t.Errorf("the file does not read back: %s, %v", again, err)
	}
	// A signing key that was not proven must not become trusted, nor one key take both jobs.
	for _, offered := range []string{set(ed, p256), set(p256, with(p256, `"use":"enc"`))} {
		keys, err := Parse([]byte(offered), p256ID)
		if err != nil || keys.ID != p256ID || keys.EncryptionID != "" || strings.Count(string(keys.File), "kty") != 1 {
			t.Errorf("%s gave %s, %v", offered, keys, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	encryption := with(p256, `"use":"enc"`)
	for offered, cause := range map[string]string{
		``:                                    "JWK Set",
		ed:                                    "JWK Set",
		set():                                 "JWK Set",
		set(with(ed, `"x":"twice"`)):          "JWK Set",
		set(strings.Repeat(ed+",", 16) + ed):  "JWK Set",
		set(`null`):                           "lacks",
		set(`{"crv":[]}`):                     "lacks",
		set(with(p256, `"kid":"`+edID+`"`)):   "lacks",
		set(with(ed, `"d":"secret"`)):         "private",
		set(ed, `{"kty":"AKP","priv":"abc"}`): "private",
		set(ed, `{"kty":"oct","k":"abc"}`):    "private",
		with(set(ed), `"locked":{}`):          "private",
		set(with(ed, `"use":"enc"`)):          "Ed25519 key is not valid",
		set(ed, with(p256, `"use":"other"`)):  "P-256 key is not valid",

		set(ed, strings.Replace(encryption, "hZ4y", "hZ4z", 1)):                      "P-256 key is not valid",
		set(ed, strings.Replace(encryption, `"EC"`, `"OKP"`, 1)):                     "P-256 key is not valid",
		set(strings.Replace(ed, "11qY", "", 1)):                                      "Ed25519 key is not valid",
		set(ed, `{"kty":"OKP","crv":"Ed25519","x":"AQ`+strings.Repeat("A", 41)+`"}`): "Ed25519 key is not valid",
	} {
		if _, err := Parse([]byte(offered), edID); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", offered, err, cause)
		}
	}
	if _, err := Parse([]byte(set(encryption)), p256ID); err == nil {
		t.Error("an encryption key passed for a signing key")
	}
}
