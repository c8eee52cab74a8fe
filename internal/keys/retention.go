package keys

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// recordField is a retained Secret's one entry: a Departure, as JSON.
const recordField = "record"

// Departure is a key that has left the cluster, with what it takes to put it back. It is never
// served. It is part of the backup's format too.
type Departure struct {
	Time time.Time `json:"time"`
	// Until is when the cluster's copy expires. It is zero in a standby's copy, which does not.
	Until time.Time `json:"until,omitzero"`
	// Expired is true if the Machine went because it had been pending for too long.
	Expired bool `json:"expired,omitempty"`
	// Secret has no data once the key has been erased.
	Secret *corev1.Secret `json:"secret"`
	// Machine is the one that had the key, as it last was. The CA and the signer have none.
	Machine *v1alpha1.Machine `json:"machine,omitempty"`
	// AttestationKeys is for a Machine of format 1, whose binding lacks the public key.
	AttestationKeys []*v1alpha1.AttestationKey `json:"attestationKeys,omitempty"`
}

// Depart describes a key that is leaving now. m may be nil, and aks are those that name it.
func Depart(s *corev1.Secret, m *v1alpha1.Machine, aks []*v1alpha1.AttestationKey) Departure {
	d := Departure{Time: time.Now().UTC(), Secret: &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: s.Labels, Annotations: s.Annotations}, Type: s.Type, Immutable: s.Immutable, Data: s.Data,
	}}
	if m != nil {
		d.Machine = new(*m)
		d.Machine.DeletionTimestamp, d.Machine.ManagedFields, d.Machine.Status.LastBoot = nil, nil, nil
		if m.Status.Binding == nil || m.Status.Binding.PublicKey == "" {
			d.AttestationKeys = aks
		}
	}
	return d
}

// Of reports whether the key was of the Machine with that name or id.
func (d Departure) Of(machine string) bool {
	return d.Machine != nil && (d.Machine.Name == machine || d.Machine.Spec.ID == machine)
}

// Erased reports whether only the note of the departure is left.
func (d Departure) Erased() bool { return len(d.Secret.Data) == 0 }

// MayBeInUse reports whether a disk may depend on the Machine's key. One that is pending and bound
// counts, because an etcd that was put back has forgotten that its key has left.
func MayBeInUse(m *v1alpha1.Machine) bool {
	return !m.Pending() || m.Status.Binding != nil || m.State().VTPM != ""
}

// IsRetained reports whether a Secret holds a Departure.
func IsRetained(s metav1.Object) bool {
	return kube.RoleOf(s) == v1alpha1.RoleRetainedKey || kube.RoleOf(s) == v1alpha1.RoleRetained
}

// DepartureIn reads it. Its error never quotes the Secret.
func DepartureIn(s *corev1.Secret) (d Departure, _ error) {
	if !IsRetained(s) || json.Unmarshal(s.Data[recordField], &d) != nil || d.Secret == nil || slices.Contains(d.AttestationKeys, nil) {
		return Departure{}, errors.New("the Secret " + s.Name + " holds no retained key")
	}
	return d, nil
}

// Retained is a Departure in the cluster.
type Retained struct {
	Departure
	holder *corev1.Secret
}

// ListRetained reads them, the oldest first.
func ListRetained(ctx context.Context, list kube.Lister) (all []Retained, err error) {
	for _, role := range []v1alpha1.Role{v1alpha1.RoleRetainedKey, v1alpha1.RoleRetained} {
		var secrets corev1.SecretList
		err = errors.Join(err, list(ctx, &secrets, client.MatchingLabels(kube.RoleLabels(role))))
		for _, s := range kube.Pointers(secrets.Items) {
			if d, err := DepartureIn(s); err == nil {
				all = append(all, Retained{d, s})
			}
		}
	}
	slices.SortFunc(all, func(a, b Retained) int { return a.Time.Compare(b.Time) })
	return all, err
}

// Expiry is when a retained key is erased. c may be nil.
func (d Departure) Expiry(c *kube.Cluster) time.Time {
	if c != nil && d.Time.Add(c.Spec.Recovery.Retention()).After(d.Until) {
		return d.Time.Add(c.Spec.Recovery.Retention())
	}
	return d.Until
}

// store keeps a Departure in a Secret that has no owner, so that it outlives every other deletion
// in the namespace. In a namespace that is being deleted, nothing can.
func (d Departure) store(ctx context.Context, c *kube.Client, name string) error {
	record, err := json.Marshal(d)
	role := v1alpha1.RoleRetained
	if err != nil {
		return err
	} else if In(d.Secret).Checksum() != "" {
		role = v1alpha1.RoleRetainedKey
	}
	err = c.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: c.Namespace, Labels: kube.RoleLabels(role)},
		Immutable:  new(true), Data: map[string][]byte{recordField: record},
	})
	if client.IgnoreAlreadyExists(err) != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf("retaining the Secret %s: %w", d.Secret.Name, err)
	}
	return nil
}

// Retain copies a Secret that is about to go, and then lets it go. m is its Machine, or nil.
func Retain(ctx context.Context, p *kube.Pass, s *corev1.Secret, m *v1alpha1.Machine) error {
	return retain(ctx, p, s, m, false)
}

func retain(ctx context.Context, p *kube.Pass, s *corev1.Secret, m *v1alpha1.Machine, expired bool) error {
	c, err := p.Live()
	if err != nil {
		return err
	}
	if m == nil || MayBeInUse(m) {
		var aks v1alpha1.AttestationKeyList
		cluster, err := fleet.ReadCluster(ctx, p.ListCached)
		if err == nil && m != nil {
			err = p.ListCached(ctx, &aks, client.MatchingFields{fleet.ByMachineID: m.Spec.ID})
		}
		if err != nil {
			return err
		}
		d := Depart(s, m, kube.Pointers(aks.Items))
		d.Until, d.Expired = d.Expiry(cmp.Or(cluster, &kube.Cluster{})), expired
		// An orphaned Secret can go with one Machine after another.
		name := uuid.NewSHA1(uuid.NameSpaceURL, []byte(s.UID+cmp.Or(m, &v1alpha1.Machine{}).UID))
		if err := d.store(ctx, c, "retained-"+name.String()); err != nil {
			return err
		}
	}
	return kube.Edit(ctx, p, s, func(s *corev1.Secret) { controllerutil.RemoveFinalizer(s, v1alpha1.RetainFinalizer) })
}

// RetainAll retains the keys of a Machine that is being deleted, while its binding can still be read.
func RetainAll(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, expired bool) error {
	for _, name := range Names(m) {
		s := &corev1.Secret{}
		if _, err := p.Get(ctx, name, s); err != nil {
			return err
		} else if !belongsTo(m, s) {
			continue
		}
		if err := retain(ctx, p, s, m, expired); err != nil {
			return err
		}
	}
	return nil
}

// Last gives the Secret of that name that was retained last, or nil.
func Last(ctx context.Context, c *kube.Client, name string) (*corev1.Secret, error) {
	all, err := ListRetained(ctx, c.ListHere)
	for _, r := range slices.Backward(all) {
		if r.Secret.Name == name && !r.Erased() {
			return r.Secret, err
		}
	}
	return nil, err
}

// Erase destroys a retained key. It leaves a note that the Machine was deleted on purpose, or a
// reader of the backups would take it for one that an old etcd has forgotten, and serve it.
func (r Retained) Erase(ctx context.Context, c *kube.Client) error {
	if m := r.Machine; m != nil {
		note := Departure{
			Time: r.Time, Until: r.Until, Secret: &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: r.Secret.Name}},
			Machine: &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: m.Name}, Spec: v1alpha1.MachineSpec{ID: m.Spec.ID}},
		}
		if err := note.store(ctx, c, "erased-"+string(r.holder.UID)); err != nil {
			return err
		}
	}
	return Delete(ctx, c, r.holder)
}
