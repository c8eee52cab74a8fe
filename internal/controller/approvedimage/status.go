package approvedimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// measure returns the status as it should be now. It never waits for a registry.
func (r *reconciler) measure(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) (v1alpha1.ApprovedImageStatus, kube.Finding, error) {
	status := img.Status
	finding := kube.Finding{Type: v1alpha1.Committed}
	if !strings.Contains(img.Spec.Image, "@sha256:") {
		finding.Reason = v1alpha1.ReasonNoDigestGiven
		finding.Message = "The image is not named by digest, so its content could change. Approve registry/name@sha256:HEX."
		return status, finding, nil
	}
	if status.Measurements == nil {
		inherited, err := inheritedEntries(ctx, p)
		if err != nil {
			return status, finding, err
		}
		if status.Measurements, status.FirstSeen = inherited.of(img); status.Measurements != nil {
			status.Source, status.Layers = v1alpha1.SourceInherited, v1alpha1.LayersReading
		}
	}

	var latest *result
	if status.Layers != v1alpha1.LayersRead {
		latest = r.measurer.result(img)
	}
	if latest != nil {
		absorb(&status, latest)
	}
	if finding.OK = status.Measurements != nil; finding.OK {
		status.FirstSeen = cmp.Or(status.FirstSeen, new(metav1.Now().Rfc3339Copy()))
	}
	finding.Reason, finding.Message = describe(status, latest)
	// With no news the message stays, so a restart does not hide the last failure.
	if old := kube.FindCondition(status.Conditions, v1alpha1.Committed); latest == nil && old != nil &&
		(old.Reason == string(v1alpha1.ReasonComputationFailed) || img.Status.Measurements != nil) && (old.Status == metav1.ConditionTrue) == finding.OK {
		finding.Reason, finding.Message = v1alpha1.Reason(old.Reason), old.Message
	}
	return status, finding, nil
}

// absorb adds an attempt's result. What is approved already stays approved.
func absorb(status *v1alpha1.ApprovedImageStatus, latest *result) {
	switch {
	case latest.Measured == nil:
	case status.Source != v1alpha1.SourceInherited:
		status.Measurements, status.Source = latest.Measurements, latest.Source
	case latest.layers == v1alpha1.LayersRead:
		status.Measurements = boot.Complete(status.Measurements, latest.Measurements)
	}
	// Only the first attempt counts as reading, also after a restart.
	if status.Measurements != nil && (latest.layers != v1alpha1.LayersReading || status.Layers == "") {
		status.Layers = latest.layers
	}
}

func describe(status v1alpha1.ApprovedImageStatus, latest *result) (v1alpha1.Reason, string) {
	m := status.Measurements
	switch {
	case m == nil && latest == nil:
		return v1alpha1.ReasonComputing, "Reading the image from its registry."
	case m == nil && errors.Is(latest.err, image.ErrUnusable):
		return v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be approved: %v", latest.err)
	case m == nil:
		return v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be read yet; trying again: %v", latest.err)
	}

	message := "Nodes may boot this image."
	if len(m.Kernels)+len(m.UKIs)+len(m.Verbatim) == 0 {
		message = "Its loaders are approved, but its label names no kernel."
	}
	if gaps := boot.Unproven(m); len(gaps) > 0 {
		message += " Unproven: " + strings.Join(gaps, "; ") + "."
	}
	switch {
	case latest == nil || latest.layers == v1alpha1.LayersReading:
		message += " Reading its layers."
	case latest.layers == v1alpha1.LayersUnreachable:
		message += fmt.Sprintf(" Its layers cannot be read yet; trying again: %v", latest.err)
	case latest.err != nil || latest.Skipped != nil:
		message += fmt.Sprintf(" Its layers add nothing: %v", firstError(latest))
	}
	return v1alpha1.ReasonImageCommitted, message
}

func firstError(r *result) error {
	if r.err != nil {
		return r.err
	}
	return r.Skipped
}
