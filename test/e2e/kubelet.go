package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// StartingTaint is the one that a kubelet registers with.
var StartingTaint = corev1.Taint{Key: v1alpha1.UnattestedTaint, Effect: corev1.TaintEffectNoSchedule}

// NodeNamed is a Node as a kubelet would register it.
func NodeNamed(name string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Taints: taints}}
}

// SigningRequest is a kubelet's, as the Node of that name. template may be nil.
func SigningRequest(name string, template *x509.CertificateRequest) (der, key []byte) {
	private := fixture.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if template == nil {
		template = &x509.CertificateRequest{}
	}
	template.Subject = pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}
	return fixture.Must(x509.CreateCertificateRequest(rand.Reader, template, private)),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: fixture.Must(x509.MarshalECPrivateKey(private))})
}
