package certs

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"

	"github.com/tecoperator/tec-operator/internal/text"
)

// Bundle is the certificates of a PEM file, and nothing else of it. A bundle goes to nodes, so a
// private key that was saved in that file must not.
type Bundle []*x509.Certificate

var (
	// A boundary need not start its line: files are joined without a last line break, and indented in YAML.
	boundary = regexp.MustCompile(`-----(BEGIN|END) ([^-\n]*)-----`)
	comment  = regexp.MustCompile(`(?m)^[ \t]*#.*`)
	blank    = regexp.MustCompile(`[\s\x{a0}]`)
)

// ReadPEM fails if there is no certificate, or if one is damaged; it then gives the sound ones too.
// An error reads on from the file's name.
func ReadPEM(content []byte) (bundle Bundle, err error) {
	content = comment.ReplaceAll(text.Decode(content), nil)
	damaged := func(at int, cause string) {
		if err == nil {
			err = fmt.Errorf("has a damaged certificate at line %d: %s", 1+bytes.Count(content[:at], []byte("\n")), cause)
		}
	}
	marks := boundary.FindAllSubmatchIndex(content, -1)
	is := func(i int, word string) bool {
		return i >= 0 && i < len(marks) && string(content[marks[i][2]:marks[i][3]]) == word &&
			bytes.HasSuffix(content[marks[i][4]:marks[i][5]], []byte("CERTIFICATE"))
	}
	for i, mark := range marks {
		switch {
		case is(i, "END") && !is(i-1, "BEGIN"):
			damaged(mark[0], "it ends there, and has no BEGIN line")
		case is(i, "BEGIN") && !is(i+1, "END"):
			damaged(mark[0], "it has no END line")
		case is(i, "BEGIN"):
			der, notBase64 := base64.StdEncoding.AppendDecode(nil, blank.ReplaceAll(content[mark[1]:marks[i+1][0]], nil))
			if certificate, invalid := Parse(der); notBase64 != nil {
				damaged(mark[0], "it is not base64")
			} else if invalid != nil {
				damaged(mark[0], invalid.Error())
			} else {
				bundle = append(bundle, certificate)
			}
		}
	}
	if len(bundle) == 0 {
		err = cmp.Or(err, errors.New("holds no PEM certificate"))
	}
	return bundle, err
}

// PEM spells it plainly.
func (b Bundle) PEM() (out []byte) {
	for _, certificate := range b {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return out
}

// DER has the certificates one after the other.
func (b Bundle) DER() (out []byte) {
	for _, certificate := range b {
		out = append(out, certificate.Raw...)
	}
	return out
}

// Pool is never nil, which would mean the system's roots.
func (b Bundle) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range b {
		pool.AddCert(certificate)
	}
	return pool
}
