package v1alpha1

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Format 1 kept in annotations what is now in a Machine's spec.state and an AttestationKey's
// spec.claim. This file is all that knows them. An object that lacks its field is still of
// format 1: it is read and written through the annotations, which old pods and old CRDs share.
// Once it has the field, they mean nothing.
const (
	vtpmAnnotation          = Group + "/vtpm"
	vtpmOpenUntilAnnotation = Group + "/vtpm-open-until"
	eventLogSinceAnnotation = Group + "/event-log-since"
	keyConfirmedAnnotation  = Group + "/key-confirmed"
	keyChosenByAnnotation   = Group + "/key-chosen-by"
	claimAnnotation         = Group + "/claim"
	generatedForAnnotation  = Group + "/generated-for"
	// laterAnnotation holds, as JSON, the state that format 1 did not have, until the Machine has the field.
	laterAnnotation = Group + "/later-state"
)

// migratedLabel outlasts the field if an old CRD is put back, which drops that without a word. Such
// an object has lost its state, and is not of format 1: it grants nothing until an administrator acts.
const migratedLabel = Group + "/migrated"

var fingerprintForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// State is the Machine's, in either format. An annotation that does not parse keeps the effect
// that it had: the vTPM is none, and a time is long ago.
func (m *Machine) State() (s MachineState) {
	if m.Spec.State != nil {
		return *m.Spec.State
	} else if m.Labels[migratedLabel] != "" {
		return MachineState{VTPM: NoVTPM}
	}
	if later, held := m.Annotations[laterAnnotation]; held && json.Unmarshal([]byte(later), &s) != nil {
		s = MachineState{Revoked: true}
	}
	if typed, held := m.Annotations[vtpmAnnotation]; held {
		s.VTPM = cmp.Or(VTPMKey(fingerprintForm.FindString(strings.ToLower(strings.TrimSpace(typed)))), NoVTPM)
	}
	s.VTPMOpenUntil, s.EventLogSince = m.annotatedTime(vtpmOpenUntilAnnotation), m.annotatedTime(eventLogSinceAnnotation)
	if n, err := strconv.ParseInt(m.Annotations[keyConfirmedAnnotation], 10, 32); err == nil && n > 0 {
		s.ConfirmedKeyGeneration = KeyGeneration(n)
	}
	if key, user, _ := strings.Cut(m.Annotations[keyChosenByAnnotation], " "); fingerprintForm.MatchString(key) {
		s.KeyChosenBy = KeyChoice{Fingerprint(key), user}
	}
	return s
}

func (m *Machine) annotatedTime(name string) *metav1.Time {
	typed, set := m.Annotations[name]
	if !set {
		return nil
	}
	at, _ := time.Parse(time.RFC3339, strings.TrimSpace(typed))
	const endOfYear9999 = 253402300799
	return new(metav1.Unix(min(max(at.Unix(), 0), endOfYear9999), 0)) // the API can store no other, and takes the zero time for none
}

// SetState keeps the Machine in the format that it has.
func (m *Machine) SetState(s MachineState) {
	if m.Spec.State != nil {
		m.Spec.State = &s
		return
	}
	delete(m.Labels, migratedLabel)
	set := func(present bool, name, value string) {
		if delete(m.Annotations, name); present {
			metav1.SetMetaDataAnnotation(&m.ObjectMeta, name, value)
		}
	}
	stamp := func(t *metav1.Time) string { return cmp.Or(t, &metav1.Time{}).UTC().Format(time.RFC3339) }
	set(s.VTPM != "", vtpmAnnotation, string(s.VTPM))
	set(s.VTPMOpenUntil != nil, vtpmOpenUntilAnnotation, stamp(s.VTPMOpenUntil))
	set(s.EventLogSince != nil, eventLogSinceAnnotation, stamp(s.EventLogSince))
	set(s.ConfirmedKeyGeneration > 0, keyConfirmedAnnotation, fmt.Sprint(s.ConfirmedKeyGeneration))
	set(s.KeyChosenBy.Fingerprint != "", keyChosenByAnnotation, string(s.KeyChosenBy.Fingerprint)+" "+s.KeyChosenBy.User)
	s.VTPM, s.VTPMOpenUntil, s.EventLogSince, s.ConfirmedKeyGeneration, s.KeyChosenBy = "", nil, nil, 0, KeyChoice{}
	later, _ := json.Marshal(s) //nolint:errchkjson // our own plain struct
	set(s != MachineState{}, laterAnnotation, string(later))
}

// Migrated reports whether the Machine has left format 1.
func (m *Machine) Migrated() bool { return m.Spec.State != nil }

// Migrate copies the annotations to the field.
func (m *Machine) Migrate() { m.Spec.State = new(m.State()) }

// EndFormat1 removes the annotations, once the field is known to be stored.
func (m *Machine) EndFormat1() {
	endFormat1(&m.ObjectMeta, vtpmAnnotation, vtpmOpenUntilAnnotation, eventLogSinceAnnotation, keyConfirmedAnnotation, keyChosenByAnnotation, laterAnnotation)
}

func endFormat1(obj *metav1.ObjectMeta, annotations ...string) {
	maps.DeleteFunc(obj.Annotations, func(name, _ string) bool { return slices.Contains(annotations, name) })
	metav1.SetMetaDataLabel(obj, migratedLabel, "true")
}

// Format1KeyMadeFor is the Machine for which a key Secret of format 1 says that it was made. The operator
// copies that to status.key before it migrates the Machine, which ignores the annotation from then on.
func (m *Machine) Format1KeyMadeFor(secret metav1.Object) types.UID {
	if m.Migrated() {
		return ""
	}
	return types.UID(secret.GetAnnotations()[generatedForAnnotation])
}

// Claim is the key's, in either format.
func (a *AttestationKey) Claim() Claim {
	switch typed, claimed := a.Annotations[claimAnnotation]; {
	case a.Migrated():
		return a.Spec.Claim
	case typed == "contested":
		return ClaimContested
	case typed == "revoked":
		return ClaimRevoked
	case claimed || a.Labels[migratedLabel] != "" || a.LeftByUpstream():
		return ClaimEarly
	}
	return ClaimVouched
}

// LeftByUpstream reports whether upstream's registration server filed the key, and its operator
// never approved it. Then the key is still the cluster object's, and we have not adopted it.
func (a *AttestationKey) LeftByUpstream() bool {
	owner := metav1.GetControllerOf(a)
	return owner != nil && owner.Kind == ClusterKind && owner.APIVersion == GroupVersion.String() && AdoptedBy(a) == ""
}

// SetClaim keeps the key in the format that it has.
func (a *AttestationKey) SetClaim(c Claim) {
	if a.Migrated() {
		a.Spec.Claim = c
		return
	}
	delete(a.Labels, migratedLabel)
	if delete(a.Annotations, claimAnnotation); c != ClaimVouched {
		metav1.SetMetaDataAnnotation(&a.ObjectMeta, claimAnnotation, strings.ToLower(string(c)))
	}
}

// Migrated reports whether the key has left format 1.
func (a *AttestationKey) Migrated() bool { return a.Spec.Claim != "" }

// Migrate copies the annotation to the field.
func (a *AttestationKey) Migrate() { a.Spec.Claim = a.Claim() }

// EndFormat1 removes the annotation, once the field is known to be stored.
func (a *AttestationKey) EndFormat1() { endFormat1(&a.ObjectMeta, claimAnnotation) }

// AdoptedBy is the cluster object that last owned a child, or "". Format 1 had an annotation of
// the label's name, and only the operator reads either.
func AdoptedBy(child metav1.Object) types.UID {
	return types.UID(cmp.Or(child.GetLabels()[ClusterUIDLabel], child.GetAnnotations()[ClusterUIDLabel]))
}

// SetAdoptedBy records that cluster object or, with "", none.
func SetAdoptedBy(child metav1.Object, cluster types.UID) {
	delete(child.GetAnnotations(), ClusterUIDLabel)
	if delete(child.GetLabels(), ClusterUIDLabel); cluster != "" {
		child.SetLabels(labels.Merge(child.GetLabels(), labels.Set{ClusterUIDLabel: string(cluster)}))
	}
}
