package broker

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

const maxRecentBoots = 5

// outcome is what happened to one request for a key. With no reason, it only says what was seen of the node.
type outcome struct {
	uid     types.UID
	at      time.Time
	reason  v1alpha1.Reason
	message string
	// booted is set with a release. It has the fields of the status that say what the node ran.
	booted *v1alpha1.MachineStatus
	// boot is nil if another replica has judged it, or none has.
	boot   *v1alpha1.BootRecord
	bootID v1alpha1.BootID
	host   v1alpha1.Host
	// heartbeat is set if the node is running. A boot then comes only if it is news.
	heartbeat *v1alpha1.Heartbeat
}

func (o outcome) released(g *release.Grant) outcome {
	image, loaders, alike := g.Image.Name, g.LoaderImage.Name, g.Traits.Alike
	s, what := &v1alpha1.MachineStatus{Image: image, LastAttestationTime: &metav1.Time{Time: o.at}}, image
	if len(alike) > 0 {
		s.Image, what = "", "one of "+strings.Join(alike, ", ")+", which have the same boot files,"
	}
	if loaders != image && !slices.Contains(alike, loaders) {
		s.LoaderImage, what = loaders, "the kernel of "+what+" with the loaders of "+loaders+","
	}
	if g.Machine.Migrated() { // the CRD of format 1 would refuse them
		s.PossibleImages, s.VerifiedRoot = alike, g.Traits.Root
	}
	o.booted, o.reason, o.message = s, v1alpha1.ReasonKeyReleased, "The node booted "+what+" and got its key."
	return o
}

// after completes it from an earlier outcome that was never written.
func (o outcome) after(earlier outcome) outcome {
	if o.reason == "" {
		o.at, o.reason, o.message, o.booted, o.bootID = earlier.at, earlier.reason, earlier.message, earlier.booted, earlier.bootID
	}
	o.boot, o.host, o.heartbeat = cmp.Or(o.boot, earlier.boot), updated(earlier.host, o.host), cmp.Or(o.heartbeat, earlier.heartbeat)
	return o
}

// changes reports whether the outcome is worth a write to m.
func (o outcome) changes(m *v1alpha1.Machine) bool {
	last, want := m.Status.LastAttestationTime, o.status(m)
	switch {
	case o.boot != nil && !sameBoot(o.boot, m.Status.LastBoot):
		return true
	case o.heartbeat != nil && !equality.Semantic.DeepEqual(seenRunning(want), seenRunning(m.Status)):
		return true
	case o.reason == v1alpha1.ReasonKeyReleased && (last == nil || o.at.Sub(last.Time) >= v1alpha1.RefreshInterval):
		return true
	case o.reason != v1alpha1.ReasonKeyReleased && o.reason != "" && m.RequestIsNews(o.at):
		return true
	}
	return !slices.Equal(m.Status.Conditions, want.Conditions) || !slices.Equal(m.Status.RecentBoots, want.RecentBoots) || !reflect.DeepEqual(m.Status.Host, want.Host)
}

func seenRunning(s v1alpha1.MachineStatus) v1alpha1.MachineStatus {
	return v1alpha1.MachineStatus{Heartbeat: s.Heartbeat, LastBoot: s.LastBoot}
}

// sameBoot compares the registers, which cover all else that a log gives. last may be nil.
func sameBoot(now, last *v1alpha1.BootRecord) bool {
	return last != nil && now.EventLog == last.EventLog && reflect.DeepEqual(now.ConfidentialVM, last.ConfidentialVM) &&
		slices.EqualFunc(now.PCRs, last.PCRs, func(a, b v1alpha1.RecordedPCR) bool { return a.PCR == b.PCR && a.Value == b.Value })
}

// status returns the broker's fields of m's status. Of m's conditions, the index has only the broker's.
func (o outcome) status(m *v1alpha1.Machine) v1alpha1.MachineStatus {
	ok, last := o.reason == v1alpha1.ReasonKeyReleased, cmp.Or(o.booted, &m.Status) // a refusal keeps what the last success said
	want := v1alpha1.MachineStatus{
		Image: last.Image, PossibleImages: last.PossibleImages, LoaderImage: last.LoaderImage, VerifiedRoot: last.VerifiedRoot,
		LastAttestationTime: last.LastAttestationTime, LastBoot: cmp.Or(o.boot, m.Status.LastBoot),
		Conditions: m.Status.Conditions, RecentBoots: m.Status.RecentBoots, Host: m.Status.Host,
	}
	if o.reason != "" {
		_, want.Conditions = kube.Conditions(m.Status.Conditions, m.Generation,
			kube.Finding{Type: v1alpha1.Attested, OK: ok, Reason: o.reason, Message: o.message, Long: true})
	}
	if !m.Migrated() { // the CRD of format 1 would refuse the rest
		return want
	}
	if want.Host, want.Heartbeat = updated(m.Status.Host, o.host), cmp.Or(o.heartbeat, m.Status.Heartbeat); !ok && m.Pending() {
		want.LastRequestTime = &metav1.Time{Time: o.at}
	}
	want.PreviousImages = m.Status.PreviousImages
	if before := m.Status.KernelImages(); len(before) > 0 && !sets.New(before...).HasAny(want.KernelImages()...) {
		want.PreviousImages = before
	}
	// A new TPM numbers its boots afresh.
	bound := cmp.Or(m.Status.Binding, &v1alpha1.Binding{}).Time
	listed := func(r v1alpha1.RecentBoot) bool {
		return r.ID == o.bootID && r.Reason == o.reason && !r.Time.Before(&bound)
	}
	if o.reason != "" && !slices.ContainsFunc(want.RecentBoots, listed) {
		at := metav1.NewTime(o.at)
		if at.Before(&bound) { // the clocks differ
			at = bound
		}
		kept := want.RecentBoots[max(len(want.RecentBoots)+1-maxRecentBoots, 0):]
		want.RecentBoots = append(slices.Clip(kept), v1alpha1.RecentBoot{Time: at, ID: o.bootID, Reason: o.reason, Image: cmp.Or(o.booted, &v1alpha1.MachineStatus{}).Image})
	}
	return want
}
