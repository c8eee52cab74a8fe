// Package authority is the certificate authority behind managed TLS.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	// A node trusts the CA for the life of its disk.
	caYears = 100
	// A leaf is renewed with eight months left, so one in a backup serves at least that long.
	leafLifetime = 365 * 24 * time.Hour
	renewBefore  = leafLifetime * 2 / 3
)

// notBefore allows for a node whose clock is not set yet in its initramfs.
var notBefore = time.Unix(0, 0)

// Pair is a certificate and its key, as PEM.
type Pair struct{ Cert, Key []byte }

// PairIn reads one from a TLS Secret.
func PairIn(s *corev1.Secret) Pair {
	return Pair{s.Data[corev1.TLSCertKey], s.Data[corev1.TLSPrivateKeyKey]}
}

// CA signs leaves.
type CA struct {
	Pair
	certificate *x509.Certificate
	key         crypto.PrivateKey
}

// New makes one.
func New(now time.Time) (Pair, error) {
	return Issue(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "tec-operator CA " + rand.Text()[:8]},
		NotBefore: notBefore, NotAfter: now.AddDate(caYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// Load reads one. Its error never quotes the key.
func Load(p Pair) (*CA, error) {
	pair, err := tls.X509KeyPair(text.Pasted(p.Cert), text.Pasted(p.Key))
	if err != nil || !pair.Leaf.IsCA {
		return nil, errors.New("it does not hold a CA's certificate and that certificate's key")
	}
	p.Cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
	return &CA{p, pair.Leaf, pair.PrivateKey}, nil
}

// Fingerprint identifies the CA's key.
func (ca *CA) Fingerprint() v1alpha1.Fingerprint {
	return v1alpha1.Fingerprint(fmt.Sprintf("sha256:%x", sha256.Sum256(ca.certificate.RawSubjectPublicKeyInfo)))
}

// Ensure gives back a server's pair if that is good for these hosts, and otherwise a
// new one. It says when to ask again.
func (ca *CA) Ensure(have Pair, hosts []string, now time.Time) (_ Pair, renew time.Time, err error) {
	if pair, err := tls.X509KeyPair(have.Cert, have.Key); err == nil && pair.Leaf.CheckSignatureFrom(ca.certificate) == nil {
		renew = pair.Leaf.NotAfter.Add(-renewBefore)
		if now.Before(renew) && !slices.ContainsFunc(hosts, func(host string) bool { return pair.Leaf.VerifyHostname(host) != nil }) {
			return have, renew, nil
		}
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "tec-operator server"}, NotBefore: notBefore, NotAfter: now.Add(leafLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	pair, err := Issue(template, ca)
	return pair, template.NotAfter.Add(-renewBefore), err
}

// Issue draws a key and certifies it. With no CA it signs itself.
func Issue(template *x509.Certificate, ca *CA) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if ca == nil {
		ca = &CA{certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, &key.PublicKey, ca.key)
	if err != nil {
		return Pair{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return Pair{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})}, err
}
