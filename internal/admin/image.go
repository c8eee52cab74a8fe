package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	pollInterval = 250 * time.Millisecond
	// silence is how long an object may go without a status before we say so.
	silence = 10 * time.Second
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// ApproveImage creates the ApprovedImage, unless this image has one already. name may be empty.
func ApproveImage(ctx context.Context, c *kube.Client, reference, name string, pullSecrets []string, trustLabel bool) (*v1alpha1.ApprovedImage, error) {
	var secrets []v1alpha1.SecretReference
	for _, secret := range pullSecrets {
		secrets = append(secrets, v1alpha1.SecretReference{Name: strings.TrimSpace(secret)})
	}
	var list v1alpha1.ApprovedImageList
	if err := c.ListHere(ctx, &list); err != nil {
		return nil, err
	}
	for _, have := range list.Items {
		if have.Spec.Image != reference || have.DeletionTimestamp != nil || (name != "" && name != have.Name) {
			continue
		}
		changed := have.DeepCopy()
		if changed.Spec.TrustLabel = have.Spec.TrustLabel || trustLabel; secrets != nil {
			changed.Spec.ImagePullSecrets = secrets
		}
		if reflect.DeepEqual(changed.Spec, have.Spec) {
			return changed, nil
		}
		return changed, c.Patch(ctx, changed, client.MergeFrom(&have))
	}

	repository, digest, _ := strings.Cut(reference, "@sha256:")
	stem := strings.Trim(notInName.ReplaceAllString(strings.ToLower(path.Base(repository)), "-"), "-")
	img := &v1alpha1.ApprovedImage{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(name, fmt.Sprintf("%.50s-%.12s", stem, digest)), Namespace: c.Namespace},
		Spec:       v1alpha1.ApprovedImageSpec{Image: reference, ImagePullSecrets: secrets, TrustLabel: trustLabel, ApprovedBy: whoAmI(ctx, c)},
	}
	// One of that name may have been revoked a moment ago.
	going := slices.ContainsFunc(list.Items, func(have v1alpha1.ApprovedImage) bool { return have.Name == img.Name && have.DeletionTimestamp != nil })
	err := retry.OnError(wait.Backoff{Duration: 200 * time.Millisecond, Steps: 100}, func(err error) bool { return going && apierrors.IsAlreadyExists(err) }, func() error { return c.Create(ctx, img) })
	if apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("the name %s is taken by another image, or by one that is being deleted; choose another with --name", img.Name)
	} else if err != nil {
		return nil, err
	}
	return img, nil
}

// AwaitImage follows the image until its layers have been read or have failed once.
func AwaitImage(ctx context.Context, c *kube.Client, img *v1alpha1.ApprovedImage, timeout time.Duration, tell func(news string)) error {
	started, shown := time.Now(), ""
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(ctx context.Context) (bool, error) {
		if err := c.Get(ctx, c.Key(img.Name), img); err != nil {
			return false, err
		}
		news, status := shown, img.Status
		switch condition := kube.FindCondition(status.Conditions, v1alpha1.Committed); {
		case condition == nil && time.Since(started) > silence:
			news = "no operator has looked at " + img.Name + " yet; is one running in the namespace " + c.Namespace + "?"
		case condition == nil:
		case img.Approves() && status.Layers != v1alpha1.LayersReading:
			return true, nil
		case status.Signature.Refuses():
			return false, fmt.Errorf("%s The operator goes on looking; \"tec revoke %s\" ends that", condition.Message, img.Name)
		case status.Layers == v1alpha1.LayersRead && condition.ObservedGeneration == img.Generation:
			return false, fmt.Errorf("%s Remove it with \"tec revoke %s\"", strings.TrimSuffix(condition.Message, ".")+".", img.Name)
		case status.Progress != nil:
			news = fmt.Sprintf("downloaded %.1f of %.1f MiB", float64(status.Progress.ReadBytes)/(1<<20), float64(status.Progress.TotalBytes)/(1<<20))
		default:
			news = condition.Message
		}
		if news != shown {
			tell(news)
		}
		shown = news
		return false, nil
	})
	if wait.Interrupted(err) {
		return errors.New("stopped waiting for " + img.Name + "; the operator goes on, and \"tec status\" shows it")
	}
	return err
}
