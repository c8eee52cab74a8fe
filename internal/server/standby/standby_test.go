package standby

import (
	"crypto/x509"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// open starts from a backup that is an hour old.
func open(t *testing.T, maxAge time.Duration, cluster *kube.Cluster, secrets ...*corev1.Secret) (*Server, error) {
	identity, file := fixture.Must(age.GenerateX25519Identity()), filepath.Join(t.TempDir(), "backup")
	b := &backup.Backup{Format: backup.Format, Time: time.Now().Add(-time.Hour), Namespace: "tec", Recipients: []string{identity.Recipient().String()}}
	b.Cluster, b.Secrets = cluster, secrets
	fixture.Check(b.Write(file))
	return Open(t.Context(), Options{From: file, Reader: fixture.Must(backup.ParseIdentities([]byte(identity.String()))), MaxAge: maxAge})
}

func TestASnapshotIsNotServedPastItsMaxAgeOrWithNoPolicy(t *testing.T) {
	for maxAge, serves := range map[time.Duration]bool{0: true, 24 * time.Hour: true, time.Minute: false} {
		if _, err := fixture.Must(open(t, maxAge, &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{Profile: v1alpha1.ProfileStock}})).index.SessionKey(); (err == nil) != serves {
			t.Errorf("--max-age %s: %v", maxAge, err)
		}
	}
	if _, err := open(t, 0, nil); err == nil || !strings.Contains(err.Error(), "no cluster object") {
		t.Error(err)
	}
}

func TestManagedTLSCoversTheFallbacksAndNeverMeansPlainHTTP(t *testing.T) {
	cluster := &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{
		ManagedTLS: new(true), PublicTrusteeAddr: "kbs.example:8080", FallbackBrokers: []v1alpha1.FallbackBroker{{URL: "https://standby.example.:8443"}},
	}}
	if _, err := open(t, 0, cluster); err == nil || !strings.Contains(err.Error(), "lacks the Secret "+component.CASecret) {
		t.Errorf("with no CA: %v", err)
	}
	ca, roots := fixture.Must(authority.New(time.Now())), x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.Cert)
	s := fixture.Must(open(t, 0, cluster, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: component.CASecret}, Data: map[string][]byte{corev1.TLSCertKey: ca.Cert, corev1.TLSPrivateKeyKey: ca.Key},
	}))
	for _, host := range []string{"kbs.example", "standby.example"} {
		if _, err := fixture.Must(s.Certificate(nil)).Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
			t.Error(err)
		}
	}
}
