package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

// An automatic backup is named for its time, and numbered one higher than the last that its cluster
// knows of. So where the numbers in a store do not follow on, a cluster has forgotten something: its
// etcd was put back, or it was made anew. The backup before such a break may have keys that no later one has.

const nameTime = "20060102T150405.000Z"

var objectName = regexp.MustCompile(`^([0-9]{8}T[0-9]{6}\.[0-9]{3}Z)-([0-9]{1,9})\.age$`)

// timeOf and numberOf give zero for any other name.
func timeOf(name string) time.Time {
	at, _ := time.Parse(nameTime, objectName.ReplaceAllString(name, "$1"))
	return at
}

func numberOf(name string) int {
	n, _ := strconv.Atoi(objectName.ReplaceAllString(name, "$2"))
	return n
}

// Publish stores the backup as a new object, and reads it back. after names the last one, or is "".
// If only the reading fails, it gives the name too.
func (b *Backup) Publish(ctx context.Context, to store.Store, after string) (name string, _ error) {
	// The names must sort in order even if the clock has been set back.
	if b.Time = b.Time.UTC().Truncate(time.Millisecond); !b.Time.After(timeOf(after)) {
		b.Time = timeOf(after).Add(time.Millisecond)
	}
	name = fmt.Sprintf("%s-%d.age", b.Time.Format(nameTime), numberOf(after)+1)
	const usualNode = 5 << 10 // a buffer that had to grow would hold a large fleet twice
	sealed := bytes.NewBuffer(make([]byte, 0, len(b.Machines)*usualNode))
	if err := b.Encrypt(sealed); err != nil {
		return "", err
	} else if err := to.Create(ctx, name, sealed.Bytes()); err != nil {
		return "", err
	}
	b.published = sha256.Sum256(sealed.Bytes())
	return name, b.ReadBack(ctx, to, name)
}

// ReadBack checks that the store has what Publish sent it.
func (b *Backup) ReadBack(ctx context.Context, from store.Store, name string) error {
	stored, err := from.Open(ctx, name)
	if err != nil {
		return fmt.Errorf("reading it back: %w", err)
	}
	defer stored.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, stored); err != nil {
		return fmt.Errorf("reading it back: %w", err)
	} else if [sha256.Size]byte(digest.Sum(nil)) != b.published {
		return errors.New("the store gives other bytes back than it was sent")
	}
	return nil
}

// Latest gives the state to restore or to serve. For a store that is the newest backup, with the
// nodes that the cluster has forgotten without deleting them. If the newest shows a cluster that has
// lost its whole fleet, it is the last backup from before, without what was erased since.
//
// It looks back no further than the retention time, after which nothing says that a Machine was deleted.
func (r Reader) Latest(ctx context.Context, location string) (b *Backup, _ error) {
	var newest *Backup
	var seeking bool // the last backup that had a node
	deleted, erased := sets.New[string](), sets.New[string]()
	recent := func(t time.Time, by *Backup) bool {
		return newest.Time.Sub(t) < cmp.Or(by.Cluster, &kube.Cluster{}).Spec.Recovery.Retention()
	}
	wanted := func(name, newer string) bool {
		return recent(timeOf(name), newest) && (seeking || numberOf(name)+1 != numberOf(newer))
	}
	for e, err := range r.walk(ctx, location, wanted) {
		if err != nil {
			return nil, err
		} else if b == nil {
			b, newest, seeking = e, e, e.Nodes().Len() == 0
		} else if e.Nodes().Len() > 0 && e.Cluster != nil && recent(e.Time, e) {
			e.drop(erased)
			if seeking && IsMassDeletion(e.Nodes(), nil) {
				deleted = erased
			}
			b, seeking = r.merge(b, e, deleted), false
		}
		deleted, erased = deleted.Union(e.Deleted()), erased.Union(e.Erased())
	}
	// A key that was deleted from under its Machine is an accident too.
	has := index(b.Machines)
	b.Revive(func(d keys.Departure) bool {
		return d.Machine != nil && has[d.Machine.Name] != nil && has[d.Machine.Name].Released()
	})
	b.PassedOver = newest.PassedOver
	return b, nil
}

// merge adds to a backup what an earlier one has and its cluster has forgotten. If that is the whole
// fleet, or most of it and the cluster object is another, the earlier CA, images and policy count.
func (r Reader) merge(later, earlier *Backup, deleted sets.Set[string]) *Backup {
	known := sets.KeySet(index(later.Machines))
	earlier.drop(deleted.Difference(known))
	nodes, forgotten := later.Nodes(), earlier.Nodes().Difference(known)
	when := earlier.Time.Format(time.RFC3339)
	if anew := later.Cluster == nil || later.Cluster.UID != earlier.Cluster.UID; forgotten.Len() > nodes.Len() && (anew || nodes.Len() == 0) {
		r.Warn("the newest backup has lost the fleet, so this is the one of " + when)
		earlier.takeForgotten(later)
		return earlier
	} else if earlier.Namespace != later.Namespace {
		return later
	} else if taken := later.takeForgotten(earlier); len(taken) > 0 {
		r.Warn("taking keys that the cluster had forgotten from the backup of " + when + ": " + text.Some(taken, 3))
	}
	return later
}

// drop takes the named Machines out, with their keys.
func (b *Backup) drop(names sets.Set[string]) {
	owners, ids := b.owners(), sets.New[string]()
	b.Machines = slices.DeleteFunc(b.Machines, func(m *v1alpha1.Machine) bool {
		if names.Has(m.Name) {
			ids.Insert(m.Spec.ID)
		}
		return names.Has(m.Name)
	})
	b.Secrets = slices.DeleteFunc(b.Secrets, func(s *corev1.Secret) bool { return owners[s.Name] != nil && names.Has(owners[s.Name].Name) })
	b.AttestationKeys = slices.DeleteFunc(b.AttestationKeys, func(ak *v1alpha1.AttestationKey) bool { return ids.Has(ak.Spec.MachineID()) })
}

// Find gives the newest backup that has a Machine with its key, reduced to that.
func (r Reader) Find(ctx context.Context, location, machine string) (found *Backup, _ error) {
	// The newest may show the Machine as an old etcd had it, which Latest mends.
	if b, err := r.Latest(ctx, location); err != nil {
		return nil, err
	} else if err := b.Only(machine); (err == nil && len(b.Missing()) == 0) || !IsStore(location) {
		return b, err
	}
	for b, err := range r.Each(ctx, location) {
		if err != nil || (b.Only(machine) == nil && len(b.Missing()) == 0) {
			return b, err
		}
	}
	return nil, fmt.Errorf("no backup in %s has the Machine %q and its key", location, machine)
}

// takeForgotten adds the keys of another backup that b lacks, and names their Machines. Of a Machine
// that b knows to be bound, it takes only the keys.
func (b *Backup) takeForgotten(other *Backup) (taken []string) {
	machines, secrets, aks := index(b.Machines), index(b.Secrets), index(b.AttestationKeys)
	theirSecrets, theirAKs := index(other.Secrets), keysByMachine(other.AttestationKeys)
	for _, m := range other.Machines {
		have := machines[m.Name]
		switch {
		case !m.Released():
			continue
		case have == nil || (!have.Released() && have.Status.Binding == nil):
			for _, ak := range theirAKs[m.Spec.ID] {
				aks[ak.Name] = cmp.Or(aks[ak.Name], ak)
			}
			machines[m.Name] = m
		case !have.Released() || latestKey(m).Generation > latestKey(have).Generation:
			have = caughtUp(have, m)
			have.Status.Key, have.Status.NextKey = m.Status.Key, m.Status.NextKey
			machines[m.Name] = have
		}
		before := len(secrets)
		for _, name := range keys.Names(m) {
			if s := theirSecrets[name]; secrets[name] == nil && keys.OnRecord(machines[m.Name], s) {
				secrets[name] = s
			}
		}
		if len(secrets) > before || have == nil {
			taken = append(taken, m.Name)
		}
	}
	b.Machines, b.Secrets, b.AttestationKeys = sorted(machines), sorted(secrets), sorted(aks)
	return taken
}

func sorted[O client.Object](named map[string]O) []O {
	return slices.SortedFunc(maps.Values(named), byName)
}

// latestKey is of a Machine that has a key on record.
func latestKey(m *v1alpha1.Machine) *v1alpha1.KeyRecord {
	return cmp.Or(m.Status.NextKey, m.Status.Key)
}

// Nodes names the released Machines whose key and attestation key the backup has.
func (b *Backup) Nodes() sets.Set[string] {
	nodes, secrets, aks := sets.New[string](), index(b.Secrets), keysByMachine(b.AttestationKeys)
	for _, m := range b.Machines {
		if m.Released() && secrets[m.KeySecret()] != nil && (len(aks[m.Spec.ID]) > 0 || m.State().VTPM != "") {
			nodes.Insert(m.Name)
		}
	}
	return nodes
}

// IsMassDeletion reports whether so many nodes went at once that it is taken for an accident, and
// not for their revocation: all of two or more, or more than ten and a fifth of the fleet.
func IsMassDeletion(before, after sets.Set[string]) bool {
	lost := before.Difference(after).Len()
	return lost > 1 && (lost == before.Len() || lost > max(10, before.Len()/5))
}
