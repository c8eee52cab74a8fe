package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

// remade are the Secrets that the operator can make again, with no node the worse for it.
var remade = []v1alpha1.Role{v1alpha1.RoleSessionKey, v1alpha1.RoleChallengeKey, v1alpha1.RoleAttestationKey, v1alpha1.RoleCertificate}

// Collect reads a namespace.
func Collect(ctx context.Context, c *kube.Client) (b *Backup, err error) {
	// The lists are not one transaction, so a key that is being rotated can seem to be missing.
	for range 3 {
		b = &Backup{Format: Format, Time: time.Now().UTC(), Namespace: c.Namespace}
		all, err := list(ctx, c)
		if err != nil {
			return nil, err
		}
		if b.Objects = Select(all); len(b.Missing()) == 0 {
			break
		}
	}
	return b, nil
}

// list reads Secrets last, so that it has every key that was on a Machine's record.
func list(ctx context.Context, c *kube.Client) (fleet.Objects, error) {
	lean := func(ctx context.Context, into client.ObjectList, _ ...client.ListOption) error {
		return cmp.Or(c.ListHere(ctx, into), meta.EachListItem(into, func(item runtime.Object) error {
			item.(client.Object).SetManagedFields(nil) //nolint:forcetypeassert // as every list's items are
			return nil
		}))
	}
	all, err := fleet.Read(ctx, lean)
	if err != nil {
		return all, err
	}
	secrets, err := keys.List(ctx, lean)
	all.Secrets = slices.Collect(maps.Values(secrets))
	return all, err
}

// checksum is that of the disk key in a Secret, or "" if it has none or is nil.
func checksum(s *corev1.Secret) string { return keys.In(s).Checksum() }

// Select keeps what belongs in a backup: nothing that is revoked, no one else's Secret, and
// none that the operator can make again.
func Select(all fleet.Objects) fleet.Objects {
	o := fleet.Objects{Cluster: all.Cluster, Images: alive(all.Images), Machines: alive(all.Machines), AttestationKeys: alive(all.AttestationKeys)}
	// An inherited key may have no label yet, and a user's TLS Secret never has.
	named := sets.New(component.CASecret)
	for _, m := range o.Machines {
		named.Insert(m.KeySecret(), m.Spec.KeyGeneration.Secret(m.Spec.ID))
		for _, r := range m.KeyRecords() {
			named.Insert(r.Generation.Secret(m.Spec.ID))
		}
	}
	for _, image := range o.Images {
		for _, ref := range image.Spec.ImagePullSecrets {
			named.Insert(ref.Name)
		}
	}
	if o.Cluster != nil {
		for _, server := range component.Servers {
			named.Insert(server.TLSSecret(o.Cluster.Spec))
		}
	}
	for _, s := range all.Secrets {
		role := roleOf(s)
		if !slices.Contains(remade, role) && (role != "" || named.Has(s.Name)) {
			o.Secrets = append(o.Secrets, s)
		}
	}
	slices.SortFunc(o.Secrets, byName)
	return o
}

func roleOf(s *corev1.Secret) v1alpha1.Role { return v1alpha1.Role(s.Labels[v1alpha1.RoleLabel]) }

func byName[O client.Object](a, b O) int { return cmp.Compare(a.GetName(), b.GetName()) }

func alive[O client.Object](objects []O) []O {
	objects = slices.DeleteFunc(slices.Clone(objects), func(o O) bool { return o.GetDeletionTimestamp() != nil })
	slices.SortFunc(objects, byName)
	return objects
}

func index[O client.Object](objects []O) map[string]O {
	named := make(map[string]O, len(objects))
	for _, o := range objects {
		named[o.GetName()] = o
	}
	return named
}

// Missing names the Machines that have had a key which the backup lacks, and the CA if it lacks that.
func (b *Backup) Missing() (names []string) {
	secrets := index(b.Secrets)
	for _, m := range b.Machines {
		lacks := func(r v1alpha1.KeyRecord) bool {
			return checksum(secrets[r.Generation.Secret(m.Spec.ID)]) != r.Checksum
		}
		// Of an inherited Machine's key there may be no record but the finalizer.
		inherited := m.Status.Key == nil && !m.Pending() && slices.Contains(m.Finalizers, v1alpha1.MachineFinalizer)
		if (m.Released() && slices.ContainsFunc(m.KeyRecords(), lacks)) || (inherited && checksum(secrets[m.KeySecret()]) == "") {
			names = append(names, m.Name)
		}
	}
	if c := b.Cluster; c != nil && c.Spec.ManagedTLS && c.Status.CAFingerprint != "" && c.Status.CAFingerprint != caIn(secrets[component.CASecret]) {
		names = append(names, "the CA")
	}
	return names
}

func caIn(s *corev1.Secret) v1alpha1.Fingerprint {
	if s != nil {
		if ca, err := authority.Load(authority.PairIn(s)); err == nil {
			return ca.Fingerprint()
		}
	}
	return ""
}

// Unstaged names the Machines whose rotation the operator had yet to look at.
func (b *Backup) Unstaged() (names []string) {
	for _, m := range b.Machines {
		seen, records := kube.FindCondition(m.Status.Conditions, v1alpha1.KeyRotated), m.KeyRecords()
		if m.Released() && m.Spec.KeyGeneration > records[len(records)-1].Generation && (seen == nil || seen.ObservedGeneration < m.Generation) {
			names = append(names, m.Name)
		}
	}
	return names
}

// KeysDigest changes when a key is released, staged or deleted, or changes hands. It does
// not change when a node confirms a staged key, which a backup has by then.
func KeysDigest(machines []*v1alpha1.Machine) string {
	var sums []string
	for _, m := range machines {
		if records := m.KeyRecords(); m.Released() && m.DeletionTimestamp == nil {
			key := records[len(records)-1].Checksum
			if m.Status.Binding != nil {
				key += string(m.Status.Binding.Fingerprint)
			}
			sums = append(sums, key+string(m.State().VTPM))
		}
	}
	slices.Sort(sums)
	sum := sha256.Sum256([]byte(strings.Join(sums, " ")))
	return hex.EncodeToString(sum[:16])
}

// Exempt keeps each bound Machine from expiring, in the cluster and in o. A broker
// can release its key from a copy without the cluster ever hearing of it.
func Exempt(ctx context.Context, c *kube.Client, o *fleet.Objects) error {
	for i, m := range o.Machines {
		// Without the pending label, a Machine that has no key yet would never be given one.
		if !m.Pending() || m.Status.Key == nil || m.Status.Binding == nil || awaitsVTPM(o.Cluster, m) {
			continue
		}
		patched := m.DeepCopy()
		if err := c.SetLabel(ctx, patched, v1alpha1.PendingLabel, nil); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("keeping %s from expiring: %w", m.Name, err)
		} else if err == nil && patched.DeletionTimestamp == nil {
			o.Machines[i] = m.DeepCopy()
			delete(o.Machines[i].Labels, v1alpha1.PendingLabel)
		}
	}
	return nil
}

// awaitsVTPM reports whether a Machine may be about to take a vTPM, which it could not without its
// pending label. c may be nil.
func awaitsVTPM(c *kube.Cluster, m *v1alpha1.Machine) bool {
	if c == nil {
		return false
	}
	vms := c.Spec.BootPolicy.ConfidentialVMs
	return len(vms.SNP.LaunchMeasurements)+len(vms.TDX.LaunchMeasurements) > 0 && binding.OpenToVTPM(m, c.Spec.Enrollment.Mode, time.Now())
}

// Record notes on the cluster object that this backup has been written.
func (b *Backup) Record(ctx context.Context, c *kube.Client) error {
	if b.Cluster == nil {
		return nil
	}
	noted := b.Cluster.DeepCopy()
	b.annotate(noted)
	return c.Patch(ctx, noted, client.MergeFrom(b.Cluster))
}

func (b *Backup) annotate(c *kube.Cluster) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.BackupTimeAnnotation, b.Time.Format(time.RFC3339))
	c.Annotations[v1alpha1.BackupKeysAnnotation] = KeysDigest(b.Machines)
}
