package harness

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tecoperator/tec-operator/internal/install/authority"
)

// HostInGuest is where a guest under QEMU finds this machine's loopback ports.
const HostInGuest = "10.0.2.100"

// pki is a control plane's one CA, as kubeadm has. envtest's own cannot be given to the controller manager, which signs kubelets' certificates.
type pki struct {
	*authority.CA
	dir string
}

func newPKI(dir string) (*pki, error) {
	pair, err := authority.New(time.Now())
	if err != nil {
		return nil, err
	}
	ca, err := authority.Load(pair)
	if err != nil {
		return nil, err
	}
	serving, _, err := ca.Ensure(authority.Pair{}, []string{"localhost", "127.0.0.1", HostInGuest}, time.Now())
	p := &pki{ca, filepath.Join(dir, "pki")}
	err = errors.Join(err, os.Mkdir(p.dir, 0o700))
	for name, pair := range map[string]authority.Pair{"ca": pair, "apiserver": serving, "sa-signer": serving} { // as envtest names them
		err = errors.Join(err, os.WriteFile(p.file(name+".crt"), pair.Cert, 0o600), os.WriteFile(p.file(name+".key"), pair.Key, 0o600))
	}
	return p, err
}

func (p *pki) file(name string) string { return filepath.Join(p.dir, name) }

func (p *pki) Configure(_ string, args *envtest.Arguments) error {
	args.Set("client-ca-file", p.file("ca.crt"))
	return nil
}

func (p *pki) AddUser(user envtest.User, base *rest.Config) (*rest.Config, error) {
	pair, err := authority.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: user.Name, Organization: user.Groups}, NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, p.CA)
	config := rest.CopyConfig(base)
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return config, err
}

func (*pki) Start() error { return nil }
func (*pki) Stop() error  { return nil }
