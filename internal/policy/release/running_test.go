package release_test

import (
	"encoding/json"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var ownVolume = fixture.Sum("its volume")

// runningScene starts as a node that passes.
func runningScene(t *testing.T) *scene {
	s := newScene(t)
	s.own.Migrate()
	s.tpm, s.own.Spec.State.Volume = ownTPM().Logged(bootA).Running(ownVolume), v1alpha1.Digest(ownVolume.String())
	return s
}

func (s *scene) hear(volumeEvents []fixture.Digest) (*release.Heard, *release.Refusal) {
	request := kbs.NodeRequest{Machine: s.ID}
	for _, event := range volumeEvents {
		request.VolumeEvents = append(request.VolumeEvents, event.String())
	}
	data, covered := kbs.RuntimeData{Nonce: nonce, Key: recipient}, string(fixture.Must(json.Marshal(request)))
	quote := fixture.Must(s.tpm.Quote(kbs.Fit(kbs.ReportData(kbs.DefaultHash, data, covered), 32)))
	proof := fixture.Must(attest.TPM(&kbs.AttestRequest{RuntimeData: data, Evidence: kbs.Evidence{Primary: quote, Additional: covered}}, nonce))
	return release.Hear(s.gather(), proof, fixture.Must(proof.Running()), bootpolicy.New(s.images, s.rules))
}

func phases(names ...string) change {
	return func(s *scene) {
		s.tpm.Boot[11] = nil
		for _, name := range names {
			s.tpm.Boot[11] = append(s.tpm.Boot[11], fixture.Sum(name))
		}
	}
}

func volumes(events ...fixture.Digest) change { return func(s *scene) { s.tpm.Boot[15] = events } }

func resets(before int64, now uint32) change {
	return func(s *scene) {
		s.own.Status.Heartbeat, s.tpm.Resets = &v1alpha1.Heartbeat{Key: ownKey(), ResetCount: before}, now
	}
}

func TestHear(t *testing.T) {
	other := fixture.Sum("another volume")
	for name, c := range map[string]struct {
		changes []change
		want    v1alpha1.Reason
	}{
		"an honest node":              {},
		"systemd's phases":            {changes: []change{phases("enter-initrd", "leave-initrd", "sysinit", "ready")}},
		"later events in PCR 15":      {changes: []change{volumes(ownVolume, fixture.Sum("machine-id"))}},
		"the same boot again":         {changes: []change{resets(7, 7)}},
		"a masked count that wraps":   {changes: []change{resets(1<<32-1, 1)}},
		"the count of the TPM before": {changes: []change{resets(7, 1), func(s *scene) { s.own.Status.Heartbeat.Key = otherKey }}},
		"a lower count":               {[]change{resets(7, 6)}, v1alpha1.ReasonRolledBack},
		"a lower count that wraps":    {[]change{resets(1, 1<<32-1)}, v1alpha1.ReasonRolledBack},
		"no phase":                    {[]change{phases()}, v1alpha1.ReasonBootPhase},
		"the initramfs":               {[]change{phases("enter-initrd")}, v1alpha1.ReasonBootPhase},
		"a shutdown":                  {[]change{phases("leave-initrd", "sysinit", "ready", "shutdown", "final")}, v1alpha1.ReasonBootPhase},
		"a soft reboot":               {[]change{phases("leave-initrd", "sysinit", "ready", "shutdown", "final", "sysinit", "ready")}, v1alpha1.ReasonBootPhase},
		"no log":                      {[]change{func(s *scene) { s.tpm.EventLog = nil }}, v1alpha1.ReasonEventLogRequired},
		"another volume":              {[]change{volumes(other)}, v1alpha1.ReasonWrongVolume},
		"its volume after another":    {[]change{volumes(other, ownVolume)}, v1alpha1.ReasonWrongVolume},
		"its volume, which the initramfs has disowned": {[]change{volumes(ownVolume, fixture.Sum("tec-agent: no volume"))}, v1alpha1.ReasonWrongVolume},
		"no volume":                     {[]change{volumes()}, v1alpha1.ReasonWrongVolume},
		"no volume, and none on record": {[]change{volumes(), func(s *scene) { s.own.Spec.State.Volume = "" }}, v1alpha1.ReasonWrongVolume},
		"a withdrawn image":             {[]change{func(s *scene) { s.images = nil }}, v1alpha1.ReasonNoApprovedImage},
		"less than it has proven":       {[]change{func(s *scene) { s.own.Spec.State.Proven = &v1alpha1.Proven{UKI: true} }}, v1alpha1.ReasonUKIRequired},
		"an initramfs that is not proven": {[]change{func(s *scene) {
			s.images[0].Measurements, s.images[0].TrustLabel = s.images[0].Measurements.DeepCopy(), true
			s.images[0].Measurements.Kernels[0].Initramfs, s.own.Spec.State.Proven = "", nil
		}}, v1alpha1.ReasonInitramfsNotApproved},
		"a revoked Machine":                  {[]change{func(s *scene) { s.own.Spec.State.Revoked = true }}, v1alpha1.ReasonMachineRevoked},
		"a Machine that has another TPM now": {[]change{rebound}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := runningScene(t).apply(c.changes...)
			heard, refused := s.hear(s.tpm.Boot[15])
			if !s.own.BoundTo(ownKey()) {
				if heard != nil || refused == nil {
					t.Fatal("a stranger is heard")
				}
				return
			} else if reasonOf(refused) != c.want || (refused != nil && refused.About != nil) {
				t.Fatalf("got %+v, want %q", refused, c.want)
			}

			// The operator comes to the same answer from what is recorded.
			if heard != nil {
				s.own.Status.Heartbeat, s.own.Status.LastBoot = &heard.Heartbeat, heard.Started
			}
			rules := release.RulesOf(&v1alpha1.TrustedExecutionCluster{Spec: v1alpha1.TrustedExecutionClusterSpec{BootPolicy: s.rules}}, s.images)
			if image, refused := rules.Running(s.own.Machine); reasonOf(refused) != c.want || (image == "A") != (c.want == "") {
				t.Errorf("from the record: %q, %+v", image, refused)
			} else if again, _ := s.hear(s.tpm.Boot[15]); again != nil && (again.Started != nil || again.Heartbeat != heard.Heartbeat) {
				t.Errorf("the same heartbeat is news again: %+v", again)
			}
			if _, _, forKey := s.attest(); refused == nil && forKey == nil {
				t.Error("this boot may also have its key")
			}
		})
	}
}

func TestAListThatDoesNotGivePCR15ProvesNoVolume(t *testing.T) {
	s := runningScene(t).apply(volumes(fixture.Sum("another volume"), ownVolume))
	if _, refused := s.hear(s.tpm.Boot[15][1:]); reasonOf(refused) != v1alpha1.ReasonWrongVolume {
		t.Fatal(refused)
	}
}
