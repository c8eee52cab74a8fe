package release_test

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// The forecast must agree with the broker, so each case asks both.
func TestAForecastIsWhatTheNextBootMeets(t *testing.T) {
	for name, c := range map[string]struct {
		change change
		want   v1alpha1.Reason
	}{
		"nothing":                  {func(*scene) {}, ""},
		"a UKI is required":        {func(s *scene) { s.rules.RequireUKI = true }, v1alpha1.ReasonUKIRequired},
		"another image":            {func(s *scene) { s.images[0] = imageOf("D") }, v1alpha1.ReasonKernelNotApproved},
		"no image":                 {func(s *scene) { s.images = nil }, v1alpha1.ReasonNoApprovedImage},
		"a deleted AttestationKey": {func(s *scene) { unregistered(s); s.own.Status.UnregisteredSince = ago(0) }, v1alpha1.ReasonAKNotApproved},
		"a ban":                    {banned, v1alpha1.ReasonEKBanned},
		"another key is chosen":    {replaced, v1alpha1.ReasonAKNotApproved},
		"no binding":               {unbound, v1alpha1.ReasonAKNotApproved},
		"a revocation":             {func(s *scene) { s.own.SetState(v1alpha1.MachineState{Revoked: true}) }, v1alpha1.ReasonMachineRevoked},
		"it has proven more":       {func(s *scene) { s.own.SetState(v1alpha1.MachineState{Proven: &v1alpha1.Proven{UKI: true}}) }, v1alpha1.ReasonUKIRequired},
	} {
		s := newScene(t)
		s.own.Migrate()
		_, s.own.Status.LastBoot, _ = s.apply(boots(bootA)).attest()
		forecast, met := reasonOf(s.apply(c.change).forecast()), reasonOf(s.ask())
		if forecast != c.want || met != c.want {
			t.Errorf("%s: the forecast is %q, and the broker says %q; want %q", name, forecast, met, c.want)
		}
	}
}

func TestAForecastOfWhatNoBootShows(t *testing.T) {
	late := func(s *scene) {
		_, s.own.Status.LastBoot, _ = s.apply(boots(bootA.Then(fixture.Measured(11, fixture.Sum("leave-initrd"))))).attest()
	}
	foreignDisk := func(s *scene) {
		s.own.Status.Conditions = []metav1.Condition{{Type: string(v1alpha1.Attested), Reason: string(v1alpha1.ReasonForeignKeyRequested)}}
	}
	for want, c := range map[v1alpha1.Reason]change{
		v1alpha1.ReasonNoBootOnRecord: func(*scene) {}, v1alpha1.ReasonEnrolling: pending, v1alpha1.ReasonForeignKeyRequested: foreignDisk,
		"": late,
	} {
		if got := newScene(t).apply(c).forecast(); reasonOf(got) != want {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func (s *scene) forecast() *release.Refusal {
	cluster := &v1alpha1.TrustedExecutionCluster{Spec: v1alpha1.TrustedExecutionClusterSpec{Profile: v1alpha1.ProfileStock, BootPolicy: s.rules}}
	cluster.Status.BannedEKs = slices.Collect(maps.Keys(s.Banned))
	return release.RulesOf(cluster, s.images).Forecast(s.own.Machine)
}

func reasonOf(refused *release.Refusal) v1alpha1.Reason {
	return cmp.Or(refused, &release.Refusal{}).Reason
}
