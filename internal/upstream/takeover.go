package upstream

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// oldPolicyConfigMap is one that upstream's Trustee mounted up to 0.2.2.
const oldPolicyConfigMap = "attestation-policy"

// inherited reports whether a child exists that we have never written.
func inherited(child client.Object) bool {
	return child.GetUID() != "" && v1alpha1.AdoptedBy(child) == ""
}

// InheritFields makes the fields of an inherited child's maker ours, so that our
// apply removes those that we do not want, such as old volumes. What anyone else has
// added since stays theirs.
func InheritFields(ctx context.Context, p *kube.Pass, child client.Object) error {
	if !inherited(child) {
		return nil
	}
	edited := child.DeepCopyObject().(client.Object) //nolint:forcetypeassert // a copy has its original's type
	entries, makers := edited.GetManagedFields(), sets.New[string]()
	for i, entry := range entries {
		made := entry.FieldsV1 != nil && entry.Subresource == "" && slices.ContainsFunc([]string{"ownerReferences", "selector", "volumes"}, func(field string) bool {
			return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
		})
		if made && (entry.Manager != string(kube.OperatorManager) || entry.Operation != metav1.ManagedFieldsOperationApply) {
			// The library takes over updates only, and one entry for each name.
			entries[i].Manager, entries[i].Operation = fmt.Sprint("inherited-", i), metav1.ManagedFieldsOperationUpdate
			makers.Insert(entries[i].Manager)
		}
	}
	if makers.Len() == 0 {
		return nil
	}
	edited.SetManagedFields(entries)
	if err := csaupgrade.UpgradeManagedFields(edited, makers, string(kube.OperatorManager)); err != nil {
		return err
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	if err := c.Change(ctx, child, edited); err != nil {
		return fmt.Errorf("taking over the %s %s: %w", kube.KindOf(child), child.GetName(), err)
	}
	_, err = p.Get(ctx, child.GetName(), child)
	return err
}

// MayReplaceBroker fails while the broker is an inherited one and ours could not yet
// answer for every node. Until then the old one serves on.
func MayReplaceBroker(ctx context.Context, p *kube.Pass, c *kube.Cluster) error {
	broker := &appsv1.Deployment{}
	if found, err := p.Get(ctx, component.Broker.Deployment, broker); err != nil || !found {
		return err
	} else if !inherited(broker) {
		return removeOldPolicy(ctx, p, c, broker)
	}
	all, err := fleet.Read(ctx, p.Peek)
	if err != nil {
		return err
	}
	left := 0
	for _, m := range all.Machines {
		if m.DeletionTimestamp == nil && kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyReady) == "" {
			left++
		}
	}
	for _, k := range all.AttestationKeys {
		if k.DeletionTimestamp == nil && k.Status.Fingerprint == "" && kube.ReasonOf(k.Status.Conditions, v1alpha1.Approved) != v1alpha1.ReasonInvalidKey {
			left++
		}
	}
	if left > 0 {
		return fmt.Errorf("the earlier operator's broker serves on until every Machine and key has been taken up; %d to go", left)
	}
	var unmeasured []string
	for _, a := range all.Images {
		// Upstream approves no image without a digest either.
		if a.DeletionTimestamp == nil && !a.Approves() && kube.ReasonOf(a.Status.Conditions, v1alpha1.Committed) != v1alpha1.ReasonNoDigestGiven {
			unmeasured = append(unmeasured, a.Name)
		}
	}
	if len(unmeasured) > 0 {
		slices.Sort(unmeasured)
		return fmt.Errorf("the earlier operator's broker serves on until these images are approved, or you delete them: %s", strings.Join(unmeasured, ", "))
	}
	return removeOldJobs(ctx, p)
}

// removeOldJobs stops upstream's measurement Jobs, whose pods write to the API.
func removeOldJobs(ctx context.Context, p *kube.Pass) error {
	c, err := p.Live()
	if err != nil {
		return err
	}
	var jobs batchv1.JobList
	if err := c.ListHere(ctx, &jobs, client.MatchingLabels{"kind": "compute-pcrs"}); err != nil {
		return err
	}
	for _, job := range jobs.Items {
		if kube.IsKind(metav1.GetControllerOf(&job), v1alpha1.ApprovedImageKind) {
			if err := c.Delete(ctx, &job, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// OldEntries are upstream's in trustee-data, for as long as a pod may be reading them.
func OldEntries(data *corev1.ConfigMap, broker *appsv1.Deployment) map[string]string {
	entries := map[string]string{}
	for _, name := range []string{"kbs-config.toml", "policy.rego", "reference-values.json"} {
		if content, ok := data.Data[name]; ok && (inherited(broker) || kube.Rolling(broker)) {
			entries[name] = content
		}
	}
	return entries
}

// removeOldPolicy waits until no pod is left that mounts it.
func removeOldPolicy(ctx context.Context, p *kube.Pass, c *kube.Cluster, broker *appsv1.Deployment) error {
	policy := &corev1.ConfigMap{}
	found, err := p.Get(ctx, oldPolicyConfigMap, policy)
	if err != nil || !found || kube.Rolling(broker) || !metav1.IsControlledBy(policy, c) || policy.DeletionTimestamp != nil {
		return err
	}
	return p.Delete(ctx, policy)
}
