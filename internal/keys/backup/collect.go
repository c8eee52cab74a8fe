package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// remade are the Secrets that the operator can make again, with no node the worse for it.
var remade = []v1alpha1.Role{v1alpha1.RoleSessionKey, v1alpha1.RoleChallengeKey, v1alpha1.RoleAttestationKey, v1alpha1.RoleCertificate, v1alpha1.RoleProxy}

// Collect reads a namespace.
func Collect(ctx context.Context, c *kube.Client) (b *Backup, err error) {
	// The lists are not one transaction, so a key that is being rotated can seem to be missing.
	for range 3 {
		all, err := list(ctx, paged(c))
		if err != nil {
			return nil, err
		}
		if b = Of(all, c.Namespace); len(b.Missing()) == 0 {
			break
		}
	}
	return b, nil
}

// FromCache is Collect for the operator, whose cache lacks the Secrets that are not ours. It leaves
// out each Machine's last boot, which is most of the bytes and no part of a cold start.
func FromCache(ctx context.Context, peek kube.Lister, c *kube.Client) (*Backup, error) {
	all, err := list(ctx, peek)
	if err != nil {
		return nil, err
	}
	for _, m := range all.Machines {
		m.Status.LastBoot, m.Status.RecentBoots, m.Status.Heartbeat = nil, nil, nil // each item is a shallow copy
	}
	cached := index(all.Secrets)
	for name := range namedSecrets(all) {
		s := &corev1.Secret{}
		if cached[name] != nil || (name == component.CASecret && all.Cluster != nil && all.Cluster.Status.CAFingerprint == "") { // none has been made
			continue
		} else if err := c.Get(ctx, c.Key(name), s); err == nil {
			s.ManagedFields, all.Secrets = nil, append(all.Secrets, s)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return Of(all, c.Namespace), nil
}

const pageSize = 1000

// paged lists a large fleet in requests that each end in time, and keeps no managedFields.
func paged(c *kube.Client) kube.Lister {
	return func(ctx context.Context, into client.ObjectList, _ ...client.ListOption) error {
		var items []runtime.Object
		for next, first := "", true; first || next != ""; first = false {
			page := into.DeepCopyObject().(client.ObjectList) //nolint:forcetypeassert // a copy has its original's type
			if err := c.ListHere(ctx, page, client.Limit(pageSize), client.Continue(next)); err != nil {
				return err
			}
			next = page.GetContinue()
			_ = meta.EachListItem(page, func(item runtime.Object) error { // it fails only on what is no list
				item.(client.Object).SetManagedFields(nil) //nolint:forcetypeassert // as every list's items are
				items = append(items, item)
				return nil
			})
		}
		return meta.SetList(into, items)
	}
}

// list reads Secrets last, so that it has every key that was on a Machine's record.
func list(ctx context.Context, from kube.Lister) (fleet.Objects, error) {
	all, err := fleet.Read(ctx, from)
	if err != nil {
		return all, err
	} else if all.Sources, err = fleet.ReadSources(ctx, from); err != nil {
		return all, err
	}
	secrets, err := keys.List(ctx, from)
	all.Secrets = slices.Collect(maps.Values(secrets))
	return all, err
}

// checksum is that of the disk key in a Secret, or "" if it has none or is nil.
func checksum(s *corev1.Secret) string { return keys.In(s).Checksum() }

// Of keeps what belongs in a backup: no one else's Secret, and none that the operator can make
// again. What is being deleted is revoked, so of that it keeps only a Machine's keys, as departed.
func Of(all fleet.Objects, namespace string) *Backup {
	b := &Backup{Format: Format, Time: time.Now().UTC(), Namespace: namespace}
	b.Objects = fleet.Objects{Cluster: all.Cluster, Images: alive(all.Images), Sources: alive(all.Sources), Machines: alive(all.Machines), AttestationKeys: alive(all.AttestationKeys)}
	named, owners, aks := namedSecrets(all), (&Backup{Objects: all}).owners(), keysByMachine(all.AttestationKeys)
	for _, s := range slices.SortedFunc(slices.Values(all.Secrets), byName) {
		// An inherited key may have no label yet, and a user's TLS Secret never has.
		switch role, m := kube.RoleOf(s), owners[s.Name]; {
		case m != nil && m.DeletionTimestamp != nil && checksum(s) != "":
			if keys.MayBeInUse(m) {
				b.Departed = append(b.Departed, keys.Depart(s, m, aks[m.Spec.ID]))
			}
		case !slices.Contains(remade, role) && (role != "" || m != nil || named.Has(s.Name)):
			if s.DeletionTimestamp != nil { // a Secret that goes before its Machine is an accident, and no revocation
				s = new(*s)
				s.DeletionTimestamp = nil
			}
			b.Secrets = append(b.Secrets, s)
		}
	}
	return b
}

// namedSecrets are those that the cluster object and the images refer to.
func namedSecrets(o fleet.Objects) sets.Set[string] {
	named := sets.New[string]()
	for _, image := range o.Images {
		for _, ref := range image.Spec.ImagePullSecrets {
			named.Insert(ref.Name)
		}
	}
	for _, source := range o.Sources {
		for _, ref := range source.Spec.ImagePullSecrets {
			named.Insert(ref.Name)
		}
	}
	if c := o.Cluster; c != nil {
		for _, server := range component.Servers {
			named.Insert(server.TLSSecret(c.Spec))
		}
		named.Insert(c.Spec.Recovery.CredentialsSecret)
	}
	return named.Insert(component.CASecret).Delete("")
}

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
	if c := b.Cluster; c != nil && c.Status.CAFingerprint != "" && c.Status.CAFingerprint != caIn(secrets[component.CASecret]) {
		names = append(names, "the CA")
	}
	return names
}

func caIn(s *corev1.Secret) v1alpha1.Fingerprint {
	if s != nil && s.Name == component.CASecret {
		if ca, err := authority.Load(authority.PairIn(s)); err == nil {
			return ca.Fingerprint()
		}
	}
	return ""
}

// Unstaged names the Machines whose rotation the operator had yet to look at.
func (b *Backup) Unstaged() (names []string) {
	for _, m := range b.Machines {
		seen := kube.FindCondition(m.Status.Conditions, v1alpha1.KeyRotated)
		if m.Released() && m.Spec.KeyGeneration > latestKey(m).Generation && (seen == nil || seen.ObservedGeneration < m.Generation) {
			names = append(names, m.Name)
		}
	}
	return names
}
