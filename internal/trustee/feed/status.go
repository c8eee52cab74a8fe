package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

// maxNamed is how many Machines a condition names for one cause.
const maxNamed = 100

// synced is the TrusteeSynced condition. It has no reason while a Trustee has yet to be
// tried on this spec, so that a restart of the operator changes nothing.
func (s *syncer) synced(c *kube.Cluster, targets []target) kube.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := kube.Finding{Type: v1alpha1.TrusteeSynced}
	var names, failures []string
	untried := false
	for _, t := range targets {
		names = append(names, t.name)
		if r := s.feeders[t].result(); r == nil || (c != nil && r.plan.generation != c.Generation) {
			untried = true
		} else if failure := r.failure(); failure != "" {
			failures = append(failures, t.name+": "+failure)
		}
	}
	podless := c != nil && c.Spec.KeyBroker == v1alpha1.TrusteeBroker && !slices.ContainsFunc(targets, func(t target) bool { return t.pod != "" })
	switch {
	case len(failures) > 0:
		f.Reason, f.Message = v1alpha1.ReasonSyncFailed, "Trying again, and deletions wait. At "+strings.Join(failures, ". At ")+"."
	case untried:
	case podless && s.embedded:
		f.Reason, f.Message = v1alpha1.ReasonNoTrustee,
			"With --embedded the operator deploys no Trustee, and the built-in broker answers. Name a Trustee of your own in spec.externalTrustees."
	case podless:
		f.Reason, f.Message = v1alpha1.ReasonNoTrustee, "No pod of trustee-deployment is running Trustee yet."
	default:
		f.OK, f.Reason, f.Message = true, v1alpha1.ReasonInStep, "In step: "+strings.Join(names, ", ")+"."
	}
	return f
}

// servesAll is the TrusteeServesAll condition. It counts no Machine that is served, so
// that an enrolment does not change it.
func (p *plan) servesAll() kube.Finding {
	f := kube.Finding{Type: v1alpha1.TrusteeServesAll}
	switch {
	case p.unenforceable != "":
		f.Reason, f.Message = v1alpha1.ReasonPolicyUnenforceable,
			"No Trustee is given any key: "+p.unenforceable
	case len(p.withheld) > 0:
		f.Reason, f.Message = v1alpha1.ReasonMachinesWithheld, "Some nodes cannot boot through a Trustee."
		for _, why := range slices.Sorted(maps.Keys(p.withheld)) {
			f.Message += fmt.Sprintf(" %s: %s.", remedies[why], text.Some(p.withheld[why], maxNamed))
		}
	default:
		f.OK, f.Reason, f.Message = true, v1alpha1.ReasonAllMachinesServed, "No enrolled Machine is withheld from Trustee."
	}
	f.Long = true
	return f
}

// setConditions makes the findings our conditions. One with no reason stays as it is.
func setConditions(ctx context.Context, p *kube.Pass, c *kube.Cluster, findings ...kube.Finding) error {
	if c == nil {
		return nil
	}
	planned, c := c, &kube.Cluster{}
	if found, err := p.Get(ctx, planned.Name, c); err != nil || !found || c.UID != planned.UID || c.Generation != planned.Generation {
		return err // the change brings us back
	}
	existing := func(kinds ...v1alpha1.ConditionType) (conditions []metav1.Condition) {
		for _, kind := range kinds {
			if old := kube.FindCondition(c.Status.Conditions, kind); old != nil {
				conditions = append(conditions, *old)
			}
		}
		return conditions
	}
	var want []metav1.Condition
	for _, f := range findings {
		conditions := existing(f.Type)
		if f.Reason != "" {
			_, conditions = kube.Conditions(c.Status.Conditions, c.Generation, f)
		}
		want = append(want, conditions...)
	}
	if equality.Semantic.DeepEqual(existing(v1alpha1.TrusteeSynced, v1alpha1.TrusteeServesAll), want) {
		return nil
	}
	live, err := p.Live()
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(kube.ApplyStatus(ctx, live, kube.TrusteeManager, c, v1alpha1.TrustedExecutionClusterStatus{Conditions: want}))
}
