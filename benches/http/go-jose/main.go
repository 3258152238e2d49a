// Times go-jose with ECDH-ES and A256GCM on P-256: the mean microseconds to seal and to open one message.
package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/go-jose/go-jose/v4"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	size := flag.Int("size", 1024, "bytes in each message")
	seconds := flag.Float64("seconds", 0.3, "how long to measure")
	flag.Parse()

	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	encrypter := must(jose.NewEncrypter(jose.A256GCM, jose.Recipient{Algorithm: jose.ECDH_ES, Key: &key.PublicKey}, nil))
	algorithms, ciphers := []jose.KeyAlgorithm{jose.ECDH_ES}, []jose.ContentEncryption{jose.A256GCM}
	body := bytes.Repeat([]byte("x"), *size)

	var sealing, opening time.Duration
	count := 0.0
	for (sealing + opening).Seconds() < *seconds {
		began := time.Now()
		wire := must(must(encrypter.Encrypt(body)).CompactSerialize())
		sealed := time.Now()
		opened := must(must(jose.ParseEncryptedCompact(wire, algorithms, ciphers)).Decrypt(key))
		sealing, opening, count = sealing+sealed.Sub(began), opening+time.Since(sealed), count+1
		if !bytes.Equal(opened, body) {
			log.Fatal("the round trip is wrong")
		}
	}
	fmt.Printf("{\"seal\": %f, \"open\": %f}\n", sealing.Seconds()*1e6/count, opening.Seconds()*1e6/count)
}
