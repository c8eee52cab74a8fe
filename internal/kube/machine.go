package kube

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// MachineWithID returns the Machine that an id stands for, or nil. Of several,
// that is the one that has the key, else the oldest. read, unless nil, is one that this
// pass has read already.
func (p *Pass) MachineWithID(ctx context.Context, id string, read *v1alpha1.Machine) (*v1alpha1.Machine, error) {
	if !ValidID(id) {
		return nil, nil
	}
	var cached v1alpha1.MachineList
	if err := p.ListCached(ctx, &cached, client.MatchingFields{ByMachineID: id}); err != nil {
		return nil, err
	}
	names := []string{v1alpha1.MachineName(id)} // the cache may not have it yet
	for _, m := range cached.Items {
		if m.Name != names[0] {
			names = append(names, m.Name)
		}
	}
	var machines []*v1alpha1.Machine
	for _, name := range names {
		m := &v1alpha1.Machine{}
		if read != nil && read.Name == name {
			machines = append(machines, read)
		} else if found, err := p.Get(ctx, name, m); err != nil {
			return nil, err
		} else if found && m.Spec.ID == id {
			machines = append(machines, m)
		}
	}
	if len(machines) == 0 {
		return nil, nil
	}
	keyless := func(m *v1alpha1.Machine) int {
		if m.Status.Key == nil {
			return 1
		}
		return 0
	}
	return slices.MinFunc(machines, func(a, b *v1alpha1.Machine) int {
		return cmp.Or(cmp.Compare(keyless(a), keyless(b)), Older(a, b))
	}), nil
}

// MachineID reads an id as a node or a person gave it. A usable id has no
// capitals or spaces of its own.
func MachineID(given string) string { return strings.ToLower(strings.TrimSpace(given)) }

// ValidID reports whether an id can name a Secret.
func ValidID(id string) bool { return len(validation.IsDNS1123Subdomain(id)) == 0 }

// JustEnrolled reports whether our registration server created this very object,
// and its key has never left. The pending mark alone cannot say so: it comes back
// with a restored copy. The API server's own note of who wrote, and when, can. A
// cache drops that note, so m must be a live read.
func JustEnrolled(m *v1alpha1.Machine) bool {
	return m.Pending() && slices.ContainsFunc(m.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		// Admission webhooks run between the two timestamps.
		return entry.Manager == string(EnrollManager) && entry.Time != nil && m.CreationTimestamp.Sub(entry.Time.Time).Abs() < time.Minute
	})
}
