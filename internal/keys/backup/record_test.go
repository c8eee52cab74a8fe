package backup

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestFleetDigestChangesOnlyWithWhatAColdStartAnswers(t *testing.T) {
	image := func(name string, m *v1alpha1.Measurements) change {
		return func(b *Backup) {
			b.Images = append(b.Images, &v1alpha1.ApprovedImage{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.ApprovedImageStatus{Measurements: m}})
		}
	}
	start, now := scene(image("old", &v1alpha1.Measurements{}), enrol("a", "b"), stage("b", 7)), new(metav1.Now())
	for name, c := range map[string]struct {
		change  change
		differs bool
	}{
		"a new node":          {enrol("c"), true},
		"a deletion":          {remove("a"), true},
		"one that has begun":  {func(b *Backup) { b.machine("a").DeletionTimestamp = now }, true},
		"a revocation":        {unregister("a"), true},
		"another TPM":         {bind("a", "tpm"), true},
		"a choice of another": {func(b *Backup) { b.machine("a").Spec.AttestationKeyFingerprint = "other" }, true},
		"a vTPM":              {func(b *Backup) { b.machine("a").Spec.State.VTPM = v1alpha1.NoVTPM }, true},
		"a first event log":   {func(b *Backup) { b.machine("a").Spec.State.EventLogSince = now }, true},
		"a staged key":        {stage("a", 7), true},
		"a new image":         {image("new", &v1alpha1.Measurements{}), true},
		"a withdrawn image":   {func(b *Backup) { b.Images[0].DeletionTimestamp = now }, true},
		"other measurements":  {func(b *Backup) { b.Images[0].Status.Measurements.Kernels = []v1alpha1.Kernel{{}} }, true},
		"the boot policy":     {func(b *Backup) { b.Cluster.Spec.BootPolicy.RequireEventLog = new(true) }, true},

		"a confirmation":       {confirm("b"), false},
		"a stranger's Machine": {ignite("c"), false},
		"a stranger's key": {func(b *Backup) {
			b.AttestationKeys = append(b.AttestationKeys, &v1alpha1.AttestationKey{Spec: v1alpha1.AttestationKeySpec{UUID: "a", Claim: v1alpha1.ClaimContested}})
		}, false},
		"an image not committed": {image("new", nil), false},
		"a reboot":               {func(b *Backup) { b.machine("a").Status.LastAttestationTime = now }, false},
		"a backup":               {func(b *Backup) { b.annotate(b.Cluster); b.Cluster.Status.LastBackup = &v1alpha1.StoredBackup{} }, false},
		"another order":          {func(b *Backup) { slices.Reverse(b.Machines); slices.Reverse(b.AttestationKeys) }, false},
		"no Secret to read":      {func(b *Backup) { b.Secrets = nil }, false},
	} {
		if differs := FleetDigest(start.after(c.change).Objects) != FleetDigest(start.Objects); differs != c.differs {
			t.Errorf("%s: differs is %v", name, differs)
		}
	}
}
