package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

// upgradePoll is for pods and CRDs, which are not watched.
const upgradePoll = 3 * time.Second

// upToDate is the condition that lets objects leave format 1. Once true it stays so, since there
// is no way back.
func upToDate(ctx context.Context, p *kube.Pass, c *kube.Cluster) (kube.Finding, error) {
	f := kube.Finding{Type: v1alpha1.UpToDate, OK: true, Reason: v1alpha1.ReasonUpToDate, Message: "The CRDs and the servers' pods know typed state."}
	if fleet.UpToDate(c) {
		return f, nil
	}
	live, err := p.Live()
	if err != nil {
		return f, err
	}
	const until = "Machines and AttestationKeys keep their annotations, because "
	if old, err := oldServers(ctx, live); err != nil {
		return f, err
	} else if len(old) > 0 {
		f.OK, f.Reason, f.Message = false, v1alpha1.ReasonOldPods, until+"these may still run an earlier release: "+text.Some(old, maxNamed)+"."
	} else if err := probeCRDs(ctx, live); err != nil {
		f.OK, f.Reason, f.Message = false, v1alpha1.ReasonOldCRDs, until+err.Error()
	}
	return f, nil
}

// oldServers names the pods that read the annotations, and the Deployments that may start one.
func oldServers(ctx context.Context, c *kube.Client) (names []string, _ error) {
	serves := func(labels map[string]string) bool {
		return labels[v1alpha1.RoleLabel] != string(v1alpha1.RoleTrustee) &&
			slices.ContainsFunc(component.Servers, func(s *component.Server) bool { return s.App == labels["app"] })
	}
	isOld := func(pod corev1.PodSpec) bool {
		return !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return slices.Contains(c.Args, "--"+component.FormatFlag) })
	}
	var deployments appsv1.DeploymentList
	var pods corev1.PodList
	if err := errors.Join(c.ListHere(ctx, &deployments), c.ListHere(ctx, &pods)); err != nil {
		return nil, err
	}
	for _, d := range deployments.Items {
		if t := d.Spec.Template; serves(t.Labels) && (kube.Rolling(&d) || (isOld(t.Spec) && *d.Spec.Replicas > 0)) {
			names = append(names, "the Deployment "+d.Name)
		}
	}
	for _, pod := range pods.Items {
		if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; serves(pod.Labels) && isOld(pod.Spec) && !ended {
			names = append(names, "the pod "+pod.Name)
		}
	}
	return names, nil
}

// probeCRDs asks by a dry run, since the operator may not read CRDs, and an old one drops a new
// field without a word.
func probeCRDs(ctx context.Context, c *kube.Client) error {
	probe := metav1.ObjectMeta{Name: "tec-crd-probe", Namespace: c.Namespace}
	for _, obj := range []client.Object{
		&v1alpha1.Machine{ObjectMeta: probe, Spec: v1alpha1.MachineSpec{ID: probe.Name, State: &v1alpha1.MachineState{}}},
		&v1alpha1.AttestationKey{ObjectMeta: probe, Spec: v1alpha1.AttestationKeySpec{Claim: v1alpha1.ClaimEarly}},
	} {
		err := c.Create(ctx, obj, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
		if apierrors.IsBadRequest(err) {
			return errors.New(fleet.OldCRDs)
		} else if client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("the CRDs cannot be tried: %w", err)
		}
	}
	return nil
}
