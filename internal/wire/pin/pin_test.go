package pin_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const config = `{"servers":[{"url":"http://kbs.example:8080","cert":""}],"path":"default/id/root"}`

func TestTokenHasTheStockPinsFormAndJoseOpensIt(t *testing.T) {
	fixture.Must(fixture.Setup())
	key := kbs.NewDiskKey()
	token := fixture.Must(pin.Seal(fixture.Must(pin.ParseConfig([]byte(config))).Settings, key, []byte("passphrase")))

	var got, want any
	header, _, _ := strings.Cut(token, ".")
	fixture.Check(json.Unmarshal(fixture.Must(base64.RawURLEncoding.DecodeString(header)), &got))
	fixture.Check(json.Unmarshal([]byte(`{"alg":"dir","enc":"A256GCM","clevis":{"pin":"trustee",
		"servers":[{"url":"http://kbs.example:8080","cert":""}],"path":"default/id/root","initdata":null,"num_retries":null,"trustee":{}}}`), &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("header %v", got)
	}

	jwk := filepath.Join(t.TempDir(), "jwk")
	fixture.Check(os.WriteFile(jwk, []byte(`{"kty":"oct","k":"`+base64.RawURLEncoding.EncodeToString(key.Bytes())+`"}`), 0o600))
	if out, err := exec.CommandContext(context.Background(), "jose", "jwe", "dec", "-i", token, "-k", jwk).Output(); err != nil || string(out) != "passphrase" {
		t.Errorf("jose: %q, %v", out, err)
	}
	if _, err := fixture.Must(pin.ParseToken([]byte(token))).Open(kbs.NewDiskKey()); err == nil {
		t.Error("another key opens it")
	}
}

// The fixture was made by latchset/clevis-pin-trustee at 299c7b2.
func TestStockPinsTokenOpens(t *testing.T) {
	token := fixture.Must(pin.ParseToken(append(fixture.Must(os.ReadFile(fixture.Testdata("stock-node", "token.jwe"))), "\r\n"...)))
	key := fixture.Must(kbs.ParseDiskKey([]byte(`{"key_type":"oct","key":"0123456789abcdef0123456789ABCDEF"}`)))
	if plain, err := token.Open(key); err != nil || string(plain) != "passphrase" || token.Path != "default/id/root" {
		t.Fatalf("%q, %v", plain, err)
	}
}

func TestSettingsSurviveInTheToken(t *testing.T) {
	c := fixture.Must(pin.ParseConfig([]byte(config[:len(config)-1] + `,"num_retries":"infinity","initdata":"{\"a\\\"\":\"b\\n\"}","offline":false}` + "\r\n")))
	token := fixture.Must(pin.ParseToken([]byte(fixture.Must(pin.Seal(fixture.Must(c.TokenSettings()), kbs.NewDiskKey(), []byte("x"))))))
	if *token.Rounds != pin.Forever || !strings.HasSuffix(*token.InitData, "[data]\n\"a\\u0022\" = \"b\\u000A\"\n") {
		t.Fatal(*token.Rounds, *token.InitData)
	}
}

func TestBadConfigsNameTheCause(t *testing.T) {
	for cause, bad := range map[string]string{
		"not valid":             "{",
		"at least one":          `{"servers":[],"path":"a/b/c"}`,
		"three parts":           strings.Replace(config, "id/", "../", 1),
		"http or https":         strings.Replace(config, "http://", "", 1),
		`"num_retry"`:           config[:len(config)-1] + `,"num_retry":3}`,
		`"crt"`:                 strings.Replace(config, "cert", "crt", 1),
		"after top-level":       config + "}",
		`"offline" is not`:      config[:len(config)-1] + `,"offline":true}`,
		"certificate at line 1": strings.Replace(config, `""`, `"-----BEGIN CERTIFICATE-----"`, 1),
		"number of round":       config[:len(config)-1] + `,"num_retries":0}`,
	} {
		if _, err := pin.ParseConfig([]byte(bad)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestParseAddress(t *testing.T) {
	for given, want := range map[string]string{
		"kbs.example": "kbs.example", " kbs.example:8080/\n": "kbs.example:8080", "[::1]:80": "[::1]:80", "fd00::1": "[fd00::1]",
		"": "", "http://kbs.example": "", "a@b": "", "kbs.example/path": "", "kbs.example:99999": "", `a"b`: "", "a b": "",
	} {
		if got, err := pin.ParseAddress(given); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: %q, %v", given, got, err)
		}
	}
}

func FuzzConfigAndToken(f *testing.F) {
	key := kbs.NewDiskKey()
	f.Add([]byte(config))
	f.Add(fixture.Must(os.ReadFile(fixture.Testdata("stock-node", "token.jwe"))))
	f.Fuzz(func(t *testing.T, input []byte) {
		if token, err := pin.ParseToken(input); err == nil {
			if _, err := token.Open(key); err == nil {
				t.Fatal("a token opens with a key that it never saw")
			}
		}
		if c, err := pin.ParseConfig(input); err == nil {
			if _, err := pin.ParseToken([]byte(fixture.Must(pin.Seal(c.Settings, key, []byte("x"))))); err != nil {
				t.Fatal("a valid config makes a token that cannot be read:", err)
			}
		}
	})
}
