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
func (b *Backup) Publish(ctx context.Context, to store.Store, after string) (name string, _ error) {
	// The names must sort in order even if the clock has been set back.
	if b.Time = b.Time.UTC().Truncate(time.Millisecond); !b.Time.After(timeOf(after)) {
		b.Time = timeOf(after).Add(time.Millisecond)
	}
	name = fmt.Sprintf("%s-%d.age", b.Time.Format(nameTime), numberOf(after)+1)
	var sealed bytes.Buffer
	if err := b.Encrypt(&sealed); err != nil {
		return "", err
	} else if err := to.Create(ctx, name, sealed.Bytes()); err != nil {
		return "", err
	}
	stored, err := to.Open(ctx, name)
	if err != nil {
		return "", fmt.Errorf("reading it back: %w", err)
	}
	defer stored.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, stored); err != nil {
		return "", fmt.Errorf("reading it back: %w", err)
	} else if [sha256.Size]byte(digest.Sum(nil)) != sha256.Sum256(sealed.Bytes()) {
		return "", errors.New("the store gives other bytes back than it was sent")
	}
	return name, nil
}

// Latest gives the state to restore or to serve. For a store that is the newest backup, with the
// nodes that the cluster has forgotten without deleting them. If the newest shows the whole fleet
// gone, it is the last that had one.
//
// It looks back no further than the retention time, after which nothing says that a Machine was deleted.
func (r Reader) Latest(ctx context.Context, location string) (b *Backup, _ error) {
	var horizon time.Time
	var seeking bool // the last backup that had a node
	deleted := sets.New[string]()
	wanted := func(name, newer string) bool {
		return timeOf(name).After(horizon) && (seeking || numberOf(name)+1 != numberOf(newer))
	}
	for e, err := range r.walk(ctx, location, wanted) {
		switch {
		case err != nil:
			return nil, err
		case b == nil:
			b, seeking = e, e.Nodes().Len() == 0
			horizon = b.Time.Add(-cmp.Or(b.Cluster, &kube.Cluster{}).Spec.Recovery.Retention())
		case seeking && e.Nodes().Len() == 0:
		case seeking && (IsMassDeletion(e.Nodes(), nil) || !deleted.HasAny(e.Nodes().UnsortedList()...)):
			r.Warn("the newest backup has no node, so this is the one of " + e.Time.Format(time.RFC3339))
			b, seeking, deleted = e, false, nil
		default:
			if seeking = false; e.Namespace == b.Namespace {
				if taken := b.takeForgotten(e, deleted); len(taken) > 0 {
					r.Warn("taking keys that the cluster had forgotten from the backup of " + e.Time.Format(time.RFC3339) + ": " + text.Some(taken, 3))
				}
			}
		}
		deleted = deleted.Union(e.Deleted())
	}
	return b, nil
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

// takeForgotten adds the keys of an earlier backup that b lacks, and names their Machines. It takes
// no Machine that was deleted, and of one that b knows to be enrolled, only its keys.
func (b *Backup) takeForgotten(earlier *Backup, deleted sets.Set[string]) (taken []string) {
	machines, secrets, aks := index(b.Machines), index(b.Secrets), index(b.AttestationKeys)
	theirSecrets, theirAKs := index(earlier.Secrets), keysByMachine(earlier.AttestationKeys)
	for _, m := range earlier.Machines {
		have := machines[m.Name]
		switch {
		case !m.Released() || (have == nil && deleted.Has(m.Name)):
			continue
		case have == nil || !have.Released():
			for _, ak := range theirAKs[m.Spec.ID] {
				if have == nil || have.Status.Binding == nil {
					aks[ak.Name] = cmp.Or(aks[ak.Name], ak)
				}
			}
			if have != nil && have.Status.Binding != nil { // an administrator's later choice stands
				m = caughtUp(have, m)
			}
			machines[m.Name] = m
		case latestKey(m).Generation > latestKey(have).Generation:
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
