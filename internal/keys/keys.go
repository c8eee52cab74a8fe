// Package keys is the only code that reads, makes or deletes a disk key's Secret. Package backup,
// below it, copies them out of the cluster and back.
package keys

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// The entries of a key Secret, which is immutable.
const (
	// keyField is the resource that is served.
	keyField = "root"
	// madeForField is the UID of the Machine that the operator made the key for.
	madeForField = "generated-for"
)

// In gives the disk key in a Secret, or the zero key if it has none or is nil.
func In(s *corev1.Secret) (key kbs.DiskKey) {
	if s != nil {
		key, _ = kbs.ParseDiskKey(s.Data[keyField]) // Ensure reports the cause, on the Machine
	}
	return key
}

// Secrets holds a namespace's by name.
type Secrets map[string]*corev1.Secret

// List reads them.
func List(ctx context.Context, list kube.Lister) (Secrets, error) {
	var all corev1.SecretList
	err := list(ctx, &all)
	secrets := make(Secrets, len(all.Items))
	for _, s := range kube.Pointers(all.Items) {
		secrets[s.Name] = s
	}
	return secrets, err
}

// Current gives what the Secret of a Machine's current key holds.
func (s Secrets) Current(m *v1alpha1.Machine) kbs.DiskKey { return In(s[m.KeySecret()]) }
