// Package backup keeps a namespace's keys, and all that decides who gets them, in one
// encrypted file.
package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
)

// Format is the version that we write. Every earlier one must keep opening. Format 2 adds to 1 the
// signature, retained keys among the Secrets, and typed state in objects that had annotations.
const Format = 2

const maxSize = 1 << 30

// Backup is the file's content, as JSON inside age's encryption.
type Backup struct {
	Format int `json:"format"`
	// Time is when the cluster last looked like this.
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	// Recipients are the age public keys that the file is encrypted to.
	Recipients []string `json:"recipients"`
	// Live marks the snapshot that a broker keeps current.
	Live bool `json:"live,omitempty"`
	// Followed is when that broker last took in the cluster's changes. Time can be a minute
	// earlier, since a quiet watch is slow to prove that nothing has been missed.
	Followed time.Time `json:"followed,omitzero"`
	fleet.Objects
	// Departed are keys that have left the cluster since such a broker saw them.
	Departed []keys.Departure `json:"departed,omitempty"`
	// Unregistered is of format 1, whose bindings lack the public key. It holds the bound attestation keys that
	// have left while their Machine stays. They grant nothing, and are kept for its departure.
	Unregistered []*v1alpha1.AttestationKey `json:"unregistered,omitempty"`
	// FleetLost is true once such a broker has seen the cluster lose its fleet, and has stopped following.
	FleetLost bool `json:"fleetLost,omitempty"`

	// Signature comes last in the file, and covers every byte before it. Parse drops one that does not verify.
	Signature *Signature `json:"signature,omitempty"`

	// PassedOver is set by Reader.Latest if newer objects in the store cannot be used, and says why.
	PassedOver error `json:"-"`
	// published is the digest of what Publish has sent.
	published [sha256.Size]byte
}

// Write replaces the file, or leaves it as it was.
func (b *Backup) Write(path string) error { return atomicfile.Write(path, b.Encrypt) }

// Encrypt writes the backup, signed if it holds a signer.
func (b *Backup) Encrypt(to io.Writer) error {
	recipients, err := ParseRecipients(b.Recipients)
	if err != nil {
		return err
	}
	recipients[0] = listing{recipients[0], b.inventory()}
	sealed, err := age.Encrypt(to, recipients...)
	if err != nil {
		return err
	}
	// The long lists go an object at a time, so that the operator never holds all the text.
	head := *b
	head.Machines, head.AttestationKeys, head.Secrets, head.Signature = nil, nil, nil, nil
	start, err := json.Marshal(head)
	if err != nil {
		return err
	}
	digest := sha512.New()
	w := bufio.NewWriter(io.MultiWriter(sealed, digest)) // it keeps its first error for Flush
	_, _ = w.Write(bytes.TrimSuffix(start, []byte("}")))
	err = cmp.Or(writeList(w, "machines", b.Machines), writeList(w, "attestationKeys", b.AttestationKeys), writeList(w, "secrets", b.Secrets), w.Flush())
	if err == nil {
		_, err = sealed.Write(sign(b.Secret(component.SignerSecret), digest.Sum(nil)).ending())
	}
	return cmp.Or(err, sealed.Close())
}

func writeList[T any](w *bufio.Writer, member string, objects []T) error {
	_, _ = w.WriteString(`,"` + member + `":[`)
	for i, object := range objects {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if err := json.NewEncoder(w).Encode(object); err != nil {
			return err
		}
	}
	return w.WriteByte(']')
}

// Secret gives the one of that name, or nil.
func (b *Backup) Secret(name string) *corev1.Secret {
	if i := slices.IndexFunc(b.Secrets, func(s *corev1.Secret) bool { return s.Name == name }); i >= 0 {
		return b.Secrets[i]
	}
	return nil
}

// Parse reads the decrypted content. It refuses a field that it does not know, which
// could be a rule that it would then not enforce.
func Parse(plain []byte) (*Backup, error) {
	var head struct{ Format int }
	if json.Unmarshal(plain, &head) != nil || head.Format < 1 {
		return nil, errors.New("it decrypts, but is not a backup of tec")
	} else if head.Format > Format {
		return nil, fmt.Errorf("it has format %d, and this tec reads up to format %d; use a newer tec", head.Format, Format)
	}
	decoder := json.NewDecoder(bytes.NewReader(plain))
	decoder.DisallowUnknownFields()
	b := &Backup{}
	if err := decoder.Decode(b); err != nil {
		return nil, fmt.Errorf("this tec does not understand all of it, so use the one that wrote it, or a newer: %w", err)
	}
	holes := slices.Contains(b.Images, nil) || slices.Contains(b.Machines, nil) || slices.Contains(b.AttestationKeys, nil) || slices.Contains(b.Secrets, nil)
	if holes || slices.Contains(b.Unregistered, nil) || slices.ContainsFunc(b.Departed, func(d keys.Departure) bool { return d.Secret == nil || slices.Contains(d.AttestationKeys, nil) }) {
		return nil, errors.New("it lists an empty object")
	} else if !b.Signature.covers(plain) {
		b.Signature = nil
	}
	if b.Format == 1 && b.Cluster != nil {
		b.addSchemes()
	}
	return b, nil
}

// addSchemes is for format 1, in which every node had the scheme that the cluster object spelled out.
func (b *Backup) addSchemes() {
	scheme := v1alpha1.HTTP
	if spec := b.Cluster.Spec; spec.TrusteeSecret != "" || ptr.Deref(spec.ManagedTLS, false) {
		scheme = v1alpha1.HTTPS
	}
	for _, m := range b.Machines {
		state := m.State()
		state.Scheme = scheme
		m.SetState(state)
	}
}
