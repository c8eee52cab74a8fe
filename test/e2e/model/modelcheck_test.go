package model_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
)

// snapshot is the namespace at about one moment.
type snapshot struct {
	all    map[string]client.Object
	byUID  map[types.UID]client.Object
	active *kube.Cluster
}

// check ends the test if something is lost. Otherwise it says what has not yet converged.
func (m *model) check() error {
	s := snapshot{all: m.Inventory(), byUID: map[types.UID]client.Object{}}
	for _, obj := range s.all {
		s.byUID[obj.GetUID()] = obj
		if c, ok := obj.(*kube.Cluster); ok && fleet.Claimed(c) {
			if s.active != nil {
				m.Fatal("two cluster objects are active")
			}
			s.active = c
		}
	}
	m.checkNothingIsLost(s)
	m.checkKeysAreKept(s.all)

	var errs []error
	for uid, x := range m.expect {
		if x.fate == goes && s.byUID[uid] != nil {
			errs = append(errs, fmt.Errorf("%s should go", x.name))
		}
	}
	for name, obj := range s.all {
		if err := m.checkObject(s, obj); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	for _, name := range e2e.FixedChildren {
		if s.active != nil && (s.all[name] == nil || !e2e.Controls(s.active, s.all[name])) {
			errs = append(errs, fmt.Errorf("%s is missing or not adopted", name))
		} else if s.active == nil && s.all[name] != nil && !m.orphaned[name] {
			errs = append(errs, fmt.Errorf("%s is left over", name))
		}
	}
	return errors.Join(append(errs, s.checkImagePCRs())...)
}

// checkNothingIsLost checks that no key has changed, and that nothing has gone
// unless it was deleted.
func (m *model) checkNothingIsLost(s snapshot) {
	for uid, x := range m.expect {
		obj := s.byUID[uid]
		if x.fate != stays {
			continue
		} else if obj == nil || obj.GetDeletionTimestamp() != nil {
			m.Fatalf("%s was lost", x.name)
		}
		machine, ok := obj.(*v1alpha1.Machine)
		if !ok || machine.Status.Key == nil {
			continue
		}
		secret, _ := s.all["Secret/"+machine.Spec.ID].(*corev1.Secret)
		if secret != nil && m.keys[uid] == "" {
			m.keys[uid] = string(secret.Data["root"])
		}
		if secret == nil || string(secret.Data["root"]) != m.keys[uid] {
			m.Fatalf("the key of %s was lost or replaced", x.name)
		}
	}
}

// noteKeysInUse adds the keys of Machines that are past enrolment.
func (m *model) noteKeysInUse(all map[string]client.Object) {
	for _, obj := range all {
		if machine, ok := obj.(*v1alpha1.Machine); ok && !machine.Pending() && machine.Status.Key != nil {
			if secret, ok := all["Secret/"+machine.Spec.ID].(*corev1.Secret); ok {
				m.inUse[string(secret.Data["root"])] = machine.Name
			}
		}
	}
}

// checkKeysAreKept checks that each key in use is in its Secret or is retained, whatever was
// deleted. The Secrets come from one list, so this holds at every moment.
func (m *model) checkKeysAreKept(all map[string]client.Object) {
	m.noteKeysInUse(all)
	kept := map[string]bool{}
	for _, obj := range all {
		if secret, ok := obj.(*corev1.Secret); ok {
			if retained, err := keys.DepartureIn(secret); err == nil {
				secret = retained.Secret
			}
			kept[string(secret.Data["root"])] = true
		}
	}
	for key, machine := range m.inUse {
		if !kept[key] {
			m.Fatalf("the key of %s is gone, and was not retained", machine)
		}
	}
}

// checkObject says how obj has yet to converge: its owner, finalizers, format or conditions.
func (m *model) checkObject(s snapshot, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return fmt.Errorf("it is stuck on %v", obj.GetFinalizers())
	}
	for _, ref := range obj.GetOwnerReferences() {
		if s.byUID[ref.UID] == nil {
			return fmt.Errorf("its owner %s is gone", ref.Name)
		}
	}
	if o, ok := obj.(interface{ Migrated() bool }); ok && s.active != nil && !o.Migrated() {
		return errors.New("it has no typed state")
	}
	adopted := e2e.Unless(s.active == nil || e2e.Controls(s.active, obj), "it is not adopted")
	reason := func(kind v1alpha1.ConditionType, want v1alpha1.Reason) error {
		got := kube.ReasonOf(e2e.ConditionsOf(obj), kind)
		return e2e.Unless(got == want, fmt.Sprintf("%s is %q, not %s", kind, got, want))
	}
	switch o := obj.(type) {
	case *kube.Cluster:
		if s.active == nil || s.active == o {
			return errors.Join(e2e.Unless(s.active == o, "it is not active"),
				reason(v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted), reason(v1alpha1.UpToDate, v1alpha1.ReasonUpToDate))
		}
		return reason(v1alpha1.Installed, v1alpha1.ReasonNonUnique)
	case *v1alpha1.ImageSource:
		if s.active == nil || s.active.Spec.Signatures.Repositories == nil {
			return errors.Join(adopted, reason(v1alpha1.Ready, v1alpha1.ReasonNoSignaturePolicy))
		} else if newest := o.Status.Newest; newest == nil || !slices.ContainsFunc([]string{"a", "b", "c", "source-" + string(newest.Digest[:12])}, func(name string) bool {
			return s.all["ApprovedImage/"+name] != nil
		}) {
			return errors.Join(adopted, reason(v1alpha1.Ready, v1alpha1.ReasonImageRevoked))
		}
		return errors.Join(adopted, reason(v1alpha1.Ready, v1alpha1.ReasonReady))
	case *v1alpha1.ApprovedImage:
		if source := s.all["ImageSource/"+o.Labels[v1alpha1.ImageSourceLabel]]; source != nil {
			adopted = e2e.Unless(e2e.Controls(source, o) && len(o.OwnerReferences) == 1, "its source is not its one owner")
		}
		committed := v1alpha1.ReasonImageCommitted
		if s.active == nil && o.Status.Signature.Refuses() {
			committed = v1alpha1.ReasonNotSigned // it waits for a policy to be verified by
		} else if s.active != nil && (s.active.Spec.Signatures.Repositories == nil) != (o.Status.Signature == nil) {
			return fmt.Errorf("its signature is %+v", o.Status.Signature)
		}
		return errors.Join(adopted, e2e.Unless(len(o.Finalizers) == 1, "it has no finalizer"), reason(v1alpha1.Committed, committed))
	case *v1alpha1.Machine:
		secret := s.all["Secret/"+o.Spec.ID]
		return errors.Join(adopted, e2e.Unless(!m.isDueToExpire(o), "it has not expired"), e2e.Unless(len(o.Finalizers) == 1, "it has no finalizer"),
			e2e.Unless(secret != nil && e2e.Controls(o, secret), "it does not control its key"), reason(v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent))
	case *v1alpha1.AttestationKey:
		machine, _ := s.all["Machine/machine-"+o.Spec.UUID].(*v1alpha1.Machine)
		secret := s.all["Secret/"+o.Name]
		hasSecret := secret != nil && e2e.Controls(o, secret)
		switch {
		case machine == nil && o.Claim() != v1alpha1.ClaimVouched && o.Name == fleet.FiledName(o.Spec.UUID, o.Status.Fingerprint):
			return errors.New("it has not expired")
		case machine == nil:
			return errors.Join(adopted, e2e.Unless(!hasSecret, "it has a Secret"), reason(v1alpha1.Approved, v1alpha1.ReasonRegistration))
		case machine.BoundTo(o.Status.Fingerprint):
			return errors.Join(e2e.Unless(e2e.Controls(machine, o) && hasSecret, "it is not in the chain"), reason(v1alpha1.Approved, v1alpha1.ReasonMachineCreated))
		}
		return errors.Join(adopted, e2e.Unless(!hasSecret, "it has a Secret"), reason(v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator))
	case *corev1.ConfigMap:
		if o.Name == component.JoinTokens {
			return adopted
		}
	case *corev1.Secret:
		return e2e.Unless(len(o.OwnerReferences) > 0 || keys.IsRetained(o) || m.orphaned[e2e.NameOf(o)], "it is an orphan")
	}
	return nil
}

// isDueToExpire leaves out a Machine whose expiry is too far off to wait for, as after a late request or one at a broker
// whose clock is ahead. After a rollback, a broker may also record a release that etcd has forgotten, and that one never expires.
func (m *model) isDueToExpire(machine *v1alpha1.Machine) bool {
	last := machine.Status.LastRequestTime
	putOff := last != nil && time.Until(last.Add(2*machine.RequestLag())) > 30*time.Second
	return machine.Pending() && !putOff && (!m.rolledBack || machine.Status.LastAttestationTime == nil)
}

func (s snapshot) checkImagePCRs() error {
	cm, _ := s.all["ConfigMap/image-pcrs"].(*corev1.ConfigMap)
	var entries map[string]json.RawMessage
	if cm == nil || json.Unmarshal([]byte(cm.Data["image-pcrs.json"]), &entries) != nil {
		return errors.New("image-pcrs is missing")
	}
	for _, name := range []string{"a", "b", "c"} {
		if image, exists := s.all["ApprovedImage/"+name].(*v1alpha1.ApprovedImage); (entries[name] != nil) != (exists && image.Approves()) {
			return fmt.Errorf("image-pcrs is wrong about %s", name)
		}
	}
	return nil
}

// checkUninstall ends every sequence in the same state: only retained keys are left, and it erases those.
func (m *model) checkUninstall() {
	clusters := m.clusters()
	if len(clusters) == 0 {
		m.createCluster()
		m.converge()
		clusters = m.clusters()
	}
	if fleet.Claimed(&clusters[0]) {
		slices.Reverse(clusters) // the active one goes last
	}
	for _, c := range clusters {
		m.removeCluster(&c, pick(m, e2e.Background, e2e.Foreground))
	}
	m.Await(func() error {
		all := m.Inventory()
		m.checkKeysAreKept(all)
		for name, obj := range all {
			_, isSecret := obj.(*corev1.Secret)
			if isSecret && m.orphaned[name] && len(obj.GetOwnerReferences()) == 0 && !slices.Contains(e2e.FixedChildren, name) {
				m.Must(client.IgnoreNotFound(e2e.Plane.Client.Delete(m.Context(), obj)))
			}
			if !keys.IsRetained(obj) && name != "ConfigMap/image-pcrs" && name != "ConfigMap/co-owner" {
				return fmt.Errorf("the uninstall left %s, with the finalizers %v", name, obj.GetFinalizers())
			}
		}
		return nil
	})
	m.Await(m.checkNodes)
	m.Await(m.checkMembers)
	for _, obj := range m.Inventory() {
		if keys.IsRetained(obj) {
			m.Must(client.IgnoreNotFound(e2e.Plane.Client.Delete(m.Context(), obj)))
		}
	}
}
