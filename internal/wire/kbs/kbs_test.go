package kbs_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestReportDataIsCanonical(t *testing.T) {
	data := kbs.RuntimeData{Nonce: "n", Key: kbs.PublicKey{Type: "RSA", Alg: "RSA-OAEP-256", N: "AQ", E: "AQAB"}}
	want := fixture.Sum(`{"additional-evidence":"<&>` + "\u2028é\x7f" + `\"\\\n\u001f","nonce":"n","tee-pubkey":{"alg":"RSA-OAEP-256","e":"AQAB","kty":"RSA","n":"AQ"}}`)
	if got := kbs.ReportData(crypto.SHA256, data, "<&>\u2028é\x7f\"\\\n\x1f"); hex.EncodeToString(got) != want.String() {
		t.Errorf("%x", got)
	}
}

func TestChallengeSelectsTheHash(t *testing.T) {
	for params, want := range map[string]crypto.Hash{
		`""`: crypto.SHA384, `{}`: crypto.SHA384, `{"selected-hash-algorithm":"SHA512"}`: crypto.SHA512, `{"selected-hash-algorithm":"sm3"}`: 0,
	} {
		if got, err := (kbs.Challenge{ExtraParams: json.RawMessage(params)}).Hash(); got != want || (err == nil) != (want != 0) {
			t.Errorf("%s: %v, %v", params, got, err)
		}
	}
}

func TestGoJoseOpensWhatWeEncrypt(t *testing.T) {
	b64 := base64.RawURLEncoding
	rsaKey := fixture.Must(rsa.GenerateKey(rand.Reader, 2048))
	keys := map[kbs.PublicKey]crypto.PrivateKey{{Type: "RSA", Alg: "RSA-OAEP-256", N: b64.EncodeToString(rsaKey.N.Bytes()), E: "AQAB"}: rsaKey}
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		key := fixture.Must(ecdsa.GenerateKey(curve, rand.Reader))
		keys[kbs.NewPublicKey(fixture.Must(key.PublicKey.ECDH()))] = key
	}
	// The stock client authenticates the header in this order, whatever was sent.
	sorted := regexp.MustCompile(`^\{"alg":"[^"]+","enc":"A256GCM"(,"epk":\{"crv":"[^"]+","kty":"EC","x":"[^"]+","y":"[^"]+"\})?\}$`)
	for public, private := range keys {
		sealed := fixture.Must(fixture.Must(public.Recipient()).Encrypt([]byte("resource")))
		jwe := fixture.Must(jose.ParseEncryptedJSON(string(fixture.Must(json.Marshal(sealed))),
			[]jose.KeyAlgorithm{jose.KeyAlgorithm(public.Alg)}, []jose.ContentEncryption{jose.A256GCM}))
		if plain, err := jwe.Decrypt(private); err != nil || string(plain) != "resource" {
			t.Errorf("%s %s: %q, %v", public.Type, public.Curve, plain, err)
		}
		if header := fixture.Must(b64.DecodeString(sealed.Protected)); !sorted.Match(header) {
			t.Errorf("header %s", header)
		}
	}
}

func TestDiskKeyIsTheStockPinsAndNeverPrints(t *testing.T) {
	key := kbs.NewDiskKey()
	if !regexp.MustCompile(`^\{"key_type":"oct","key":"[A-Za-z0-9+/]{32}"\}$`).Match(key.Resource()) {
		t.Fatal("the resource has another form")
	}
	if fixture.Must(kbs.ParseDiskKey(key.Resource())).Checksum() != key.Checksum() || key.Checksum() == kbs.NewDiskKey().Checksum() {
		t.Fatal("checksums do not identify keys")
	}
	_, err := kbs.ParseDiskKey(key.Resource()[1:])
	printed := fmt.Sprint(err)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x"} {
		printed += fmt.Sprintf(verb, key)
	}
	if err == nil || strings.Contains(printed, string(key.Bytes())) || strings.Contains(printed, hex.EncodeToString(key.Bytes())) {
		t.Fatal("the key shows")
	}
}

func FuzzRecipient(f *testing.F) {
	f.Add([]byte(`{"kty":"EC","crv":"P-256","alg":"ECDH-ES+A256KW","x":"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY","y":"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}`))
	f.Add([]byte(`{"kty":"RSA","alg":"RSA-OAEP-256","e":"AQAB","n":"` + strings.Repeat("_", 344) + `"}`))
	f.Fuzz(func(t *testing.T, jwk []byte) {
		var key kbs.PublicKey
		_ = json.Unmarshal(jwk, &key)
		if recipient, err := key.Recipient(); err == nil {
			if _, err := recipient.Encrypt([]byte("x")); err != nil {
				t.Fatal("a key that passed the check cannot be used:", err)
			}
		}
	})
}
