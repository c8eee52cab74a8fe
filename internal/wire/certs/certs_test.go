package certs_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	maker = fixture.NewMaker("maker", nil)
	one   = maker.PEM()
	three = one + one + one
)

func TestABundleIsReadHoweverItWasSaved(t *testing.T) {
	for name, saved := range map[string]string{
		"CRLF":              strings.ReplaceAll(three, "\n", "\r\n"),
		"indented":          "  " + strings.ReplaceAll(three, "\n", " \n\n\t"),
		"on one line":       strings.ReplaceAll(three, "\n", " "),
		"joined tightly":    strings.Repeat(strings.TrimSpace(one), 3),
		"a mark for each":   strings.Repeat("\ufeff"+one, 3),
		"UTF-16":            fixture.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(three)),
		"with a key":        "subject=CN = a\n" + one + "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n" + one + one,
		"one commented out": three + "# " + strings.ReplaceAll(one, "\n", "\n# "),
	} {
		if bundle, err := certs.ReadPEM([]byte(saved)); err != nil || string(bundle.PEM()) != three {
			t.Errorf("%s: %d certificates, %v", name, len(bundle), err)
		}
	}
}

func TestADamagedCertificateIsNamedByItsLine(t *testing.T) {
	lines := strings.SplitAfter(one, "\n")
	padded := one + strings.Repeat("\n", 21-len(lines)) // so that the second starts at line 21
	for cause, second := range map[string]string{
		"line 21: it is not base64":   strings.Replace(one, "MI", "M!", 1),
		"line 21: x509: malformed":    lines[0] + strings.Join(lines[2:], ""),
		"line 21: it has no END line": strings.Join(lines[:3], ""),
		"line 22: it ends there":      lines[1] + lines[len(lines)-2],
		"has no BEGIN line":           one[1:],
	} {
		if sound, err := certs.ReadPEM([]byte(padded + second + one)); err == nil || !strings.Contains(err.Error(), cause) || len(sound) != 2 {
			t.Errorf("want %q, got %v and %d certificates", cause, err, len(sound))
		}
	}
	if _, err := certs.ReadPEM([]byte("junk")); err == nil {
		t.Error("junk is a bundle")
	}
}

func TestAnRSAKeyThatIsNamedByItsPaddingIsRead(t *testing.T) {
	key := &fixture.NewSoftTPM(nil).Key.PublicKey
	oid := func(last int) []byte {
		return fixture.Must(asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, last}))
	}
	certificate := fixture.Must(certs.Parse(bytes.Replace(maker.Certify(key), oid(1), oid(7), 1)))
	if read, ok := certificate.PublicKey.(*rsa.PublicKey); !ok || !read.Equal(key) {
		t.Fatal(certificate.PublicKey)
	}
}

func FuzzCertificates(f *testing.F) {
	f.Add([]byte(three))
	f.Add(maker.Certificate.Raw)
	f.Add(slices.Concat([]byte{0x10, 0x01, 0, 0, 0}, maker.WithSerial(maker.Certificate.Raw, 0, 2), []byte{0xff}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if bundle, _ := certs.ReadPEM(input); len(bundle) > 0 && !bytes.Equal(fixture.Must(certs.ReadPEM(bundle.PEM())).DER(), bundle.DER()) {
			t.Fatal("it does not read back")
		}
		ours, _, err := certs.Next(input)
		if strict, invalid := x509.ParseCertificate(input); invalid == nil && len(input) <= 4096 &&
			(err != nil || !bytes.Equal(ours.RawTBSCertificate, strict.RawTBSCertificate) || !bytes.Equal(ours.RawSubjectPublicKeyInfo, strict.RawSubjectPublicKeyInfo)) {
			t.Fatal("crypto/x509 reads it otherwise:", err)
		}
	})
}
