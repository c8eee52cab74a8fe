package approvedimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

// result is what is known of an image so far. With an error, it may have the label's part.
type result struct {
	*image.Measured
	// partial is set if it comes from the files alone, with no sight of any label.
	partial bool
	// layers is empty while nothing has changed about them.
	layers v1alpha1.LayersState
	err    error

	// waiting and note say what a Job is doing meanwhile.
	waiting v1alpha1.Reason
	note    string
}

func finished(status v1alpha1.ApprovedImageStatus) bool {
	return status.Layers == v1alpha1.LayersRead && status.Measurements != nil
}

// measure returns the status as it should be now. It never waits for a registry.
func (r *reconciler) measure(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage, cluster *kube.Cluster) (
	status v1alpha1.ApprovedImageStatus, finding kube.Finding, job jobState, err error,
) {
	status, finding.Type = img.Status, v1alpha1.Committed
	if !strings.Contains(img.Spec.Image, "@sha256:") {
		finding.Reason = v1alpha1.ReasonNoDigestGiven
		finding.Message = "The image is not named by digest, so its content could change. Approve registry/name@sha256:HEX."
		return status, finding, job, nil
	}
	if status.Measurements == nil {
		inherited, err := upstream.ReadInherited(ctx, p)
		if err != nil {
			return status, finding, job, err
		}
		if status.Measurements, status.FirstSeen = inherited.Of(img); status.Measurements != nil {
			status.Source, status.Layers = v1alpha1.SourceInherited, v1alpha1.LayersReading
		} else if meta.IsStatusConditionTrue(status.Conditions, string(v1alpha1.Committed)) {
			status.Standing = v1alpha1.ImageInherited
		}
	}

	var pending bool
	judged := *img
	judged.Status = status
	if status.Signature, pending = r.signed(&judged, cluster); status.Signature.Refuses() || (pending && !judged.Approves()) {
		r.measurer.Forget(img.Name)
		if status.Progress, finding.Reason, finding.Message = nil, v1alpha1.ReasonComputing, "Looking for its signature."; status.Signature.Refuses() {
			finding.Reason, finding.Message = v1alpha1.ReasonNotSigned, "It does not meet the signature policy: "+status.Signature.Problem+"."
		}
		return status, finding, job, nil
	}
	var latest *result
	if status.Progress = nil; finished(status) {
		r.measurer.Forget(img.Name)
	} else if r.Mode != InJob {
		latest, status.Progress = r.measurer.result(img)
		absorb(&status, latest)
	}
	wanted := !finished(status) && (r.Mode == InJob || (latest != nil && errors.Is(latest.err, image.ErrUnreachable)))
	if job, err = r.jobs.look(ctx, p, img, wanted); err != nil {
		return status, finding, job, err
	}
	if !finished(status) && job.result != nil {
		if wanted && latest != nil && job.waiting != "" {
			job.note += fmt.Sprintf(" The operator cannot read the image itself: %v", latest.err)
		}
		latest = job.result
		absorb(&status, latest)
	} else if wanted && r.Mode == InJob {
		latest = &result{waiting: v1alpha1.ReasonPodPending, note: "The Job " + jobName(img) + " has no pod yet; if that lasts, see the Job's events."}
	}

	if status.Measurements != nil {
		status.Measurements, status.Standing = boot.Overruled(status.Measurements), standing(img, status, cluster)
	}
	if finding.OK = status.Measurements != nil && status.Standing != v1alpha1.ImageWithheld; finding.OK {
		status.FirstSeen = cmp.Or(status.FirstSeen, new(metav1.Now().Rfc3339Copy()))
	}
	finding.Reason, finding.Message = describe(status, cmp.Or(latest, &result{layers: status.Layers}))
	// With no news the message stays, so a restart does not hide the last failure.
	if old := kube.FindCondition(status.Conditions, v1alpha1.Committed); latest == nil && old != nil && old.Reason != string(v1alpha1.ReasonNotSigned) &&
		(old.Reason == string(v1alpha1.ReasonComputationFailed) || img.Status.Measurements != nil) && (old.Status == metav1.ConditionTrue) == finding.OK {
		finding.Reason, finding.Message = v1alpha1.Reason(old.Reason), old.Message
	}
	return status, finding, job, nil
}

// standing deals with an image that cannot vouch for its initramfs. One that was approved outright stays
// so, because nodes may boot it: under the profile Stock, under an earlier operator, or before a backup.
func standing(img *v1alpha1.ApprovedImage, status v1alpha1.ApprovedImageStatus, cluster *kube.Cluster) v1alpha1.ImageStanding {
	outright := status.Source == v1alpha1.SourceInherited || status.Standing == v1alpha1.ImageInherited ||
		(img.Status.Measurements != nil && img.Status.Standing == "")
	switch {
	case outright || boot.Vouches(status.Measurements) || (cluster != nil && cluster.Spec.IsStock()):
		return ""
	case img.Spec.TrustLabel || (cluster == nil && img.Status.Standing != v1alpha1.ImageWithheld):
		return v1alpha1.ImageProvisional
	}
	return v1alpha1.ImageWithheld
}

// absorb adds an attempt's result. What is approved already stays approved.
func absorb(status *v1alpha1.ApprovedImageStatus, latest *result) {
	if latest == nil {
		return
	}
	switch adds := status.Measurements != nil && (latest.partial || status.Source == v1alpha1.SourceInherited); {
	case latest.Measured == nil:
	case !adds:
		status.Measurements, status.Source = latest.Measurements, latest.Source
	case latest.layers == v1alpha1.LayersRead:
		if status.Measurements = boot.Complete(status.Measurements, latest.Measurements); status.Source == v1alpha1.SourceLabel {
			status.Source = v1alpha1.SourceLabelAndLayers
		}
	}
	switch {
	case errors.Is(latest.err, image.ErrUnusable) && status.Measurements == nil:
		status.Layers = v1alpha1.LayersRead
	case latest.layers == v1alpha1.LayersReading && status.Layers == v1alpha1.LayersUnreachable:
		// Only the first attempt counts as reading, also after a restart.
	case latest.layers != "" && (status.Measurements != nil || status.Layers == v1alpha1.LayersRead):
		status.Layers = latest.layers
	}
}

func describe(status v1alpha1.ApprovedImageStatus, latest *result) (v1alpha1.Reason, string) {
	m := status.Measurements
	switch {
	case m != nil:
	case latest.waiting != "":
		return latest.waiting, latest.note
	case latest.err == nil:
		return v1alpha1.ReasonComputing, "Reading the image from its registry."
	case errors.Is(latest.err, image.ErrUnusable):
		return v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be approved: %v", latest.err)
	default:
		return v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be read yet; trying again: %v", latest.err)
	}

	reason, message := v1alpha1.ReasonImageCommitted, "Nodes may boot this image."
	switch withheld := status.Standing == v1alpha1.ImageWithheld; {
	case withheld && status.Layers == v1alpha1.LayersReading:
		reason, message = v1alpha1.ReasonComputing, "Its label alone does not approve it."
	case withheld:
		reason, message = v1alpha1.ReasonInitramfsUnproven, "The image cannot vouch for its initramfs, so whoever writes a node's boot partition could have "+
			"its key. Put the initramfs in the image, or accept that with \"tec approve --trust-label\", which sets spec.trustLabel."
	case len(m.Kernels)+len(m.UKIs)+len(m.Verbatim) == 0:
		message = "Its loaders are approved, but its label names no kernel."
	}
	message += describeUKIs(m.UKIs)
	if gaps := boot.Unproven(m); len(gaps) > 0 {
		message += " Unproven: " + strings.Join(gaps, "; ") + "."
	}
	switch {
	case latest.waiting != "":
		message += " " + latest.note
	case latest.layers == v1alpha1.LayersReading:
		message += " Reading its layers."
	case errors.Is(latest.err, image.ErrUnusable):
		message += fmt.Sprintf(" Its layers add nothing: %v", latest.err)
	case latest.err != nil:
		message += fmt.Sprintf(" Its layers cannot be read yet; trying again: %v", latest.err)
	case latest.Measured != nil && latest.Skipped != nil:
		message += fmt.Sprintf(" Its layers add nothing: %v", latest.Skipped)
	}
	return reason, message
}

// describeUKIs says each thing once, of the first way to boot that it is true of.
func describeUKIs(ukis []v1alpha1.UKI) (message string) {
	var said []string
	say := func(uki v1alpha1.UKI, what string) {
		if key := string(uki.Digest) + what; !slices.Contains(said, key) {
			said, message = append(said, key), message+" "+uki.Name+" "+what+"."
		}
	}
	for _, uki := range ukis {
		switch {
		case uki.Profile > 0:
			say(uki, fmt.Sprintf("is a further profile, and boots only if spec.bootPolicy.ukiExtensions has sha256:%s", boot.SectionDigest(uki, boot.ProfileSection)))
		case uki.VerifiedRoot != "":
			say(uki, fmt.Sprintf("has a verified root, %.24s…", uki.VerifiedRoot))
		case uki.AddOns != nil:
			say(uki, "has no verified root")
		}
	}
	return message
}
