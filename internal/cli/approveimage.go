package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	pollInterval = 250 * time.Millisecond
	// silence is how long an object may go without a status before we say so.
	silence = 10 * time.Second
)

// imageApproval holds the flags of tec approve REF.
type imageApproval struct {
	registry    registryFlags
	format      *choice
	name        string
	pullSecrets []string
	wait        bool
	timeout     time.Duration
}

// approvedImage is its output.
type approvedImage struct {
	Name      string `json:"name"`
	Image     string `json:"image"`
	Committed bool   `json:"committed"`
	Message   string `json:"message,omitempty"`
}

func (a *imageApproval) approve(cmd *cobra.Command, c *kube.Client, typed string) error {
	registry, err := a.registry.load()
	if err != nil {
		return err
	}
	reference, err := registry.Resolve(cmd.Context(), typed)
	if err != nil {
		return fmt.Errorf("%s: %w", typed, err)
	}
	img, err := a.ensure(cmd.Context(), c, reference)
	if err == nil && a.wait {
		err = a.await(cmd, c, img)
	}
	if err != nil {
		return err
	}
	result := approvedImage{Name: img.Name, Image: reference, Committed: img.Approves(), Message: "It is being measured."}
	if condition := kube.FindCondition(img.Status.Conditions, v1alpha1.Committed); condition != nil {
		result.Message = condition.Message
	}
	return printResult(cmd, a.format, result, func(w io.Writer) {
		fmt.Fprintf(w, "%s is %s\n%s\n", result.Name, reference, text.Line(result.Message, maxLine))
	})
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// ensure creates the ApprovedImage, unless this image has one already.
func (a *imageApproval) ensure(ctx context.Context, c *kube.Client, reference string) (*v1alpha1.ApprovedImage, error) {
	var secrets []v1alpha1.SecretReference
	for _, name := range a.pullSecrets {
		secrets = append(secrets, v1alpha1.SecretReference{Name: strings.TrimSpace(name)})
	}
	var list v1alpha1.ApprovedImageList
	if err := c.List(ctx, &list, client.InNamespace(c.Namespace)); err != nil {
		return nil, err
	}
	for _, have := range list.Items {
		if have.Spec.Image != reference || have.DeletionTimestamp != nil || (a.name != "" && a.name != have.Name) {
			continue
		}
		changed := have.DeepCopy()
		if secrets == nil || slices.Equal(secrets, have.Spec.ImagePullSecrets) {
			return changed, nil
		}
		changed.Spec.ImagePullSecrets = secrets
		return changed, c.Patch(ctx, changed, client.MergeFrom(&have))
	}

	repository, digest, _ := strings.Cut(reference, "@sha256:")
	stem := strings.Trim(notInName.ReplaceAllString(strings.ToLower(path.Base(repository)), "-"), "-")
	img := &v1alpha1.ApprovedImage{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(a.name, fmt.Sprintf("%.50s-%.12s", stem, digest)), Namespace: c.Namespace},
		Spec:       v1alpha1.ApprovedImageSpec{Image: reference, ImagePullSecrets: secrets},
	}
	if err := c.Create(ctx, img); apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("the name %s is taken by another image, or by one that is being deleted; choose another with --name", img.Name)
	} else if err != nil {
		return nil, err
	}
	return img, nil
}

// await follows the image until its layers have been read or have failed once.
func (a *imageApproval) await(cmd *cobra.Command, c *kube.Client, img *v1alpha1.ApprovedImage) error {
	started, shown := time.Now(), ""
	err := wait.PollUntilContextTimeout(cmd.Context(), pollInterval, a.timeout, true, func(ctx context.Context) (bool, error) {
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
		case status.Layers == v1alpha1.LayersRead && condition.ObservedGeneration == img.Generation:
			return false, fmt.Errorf("%s Remove it with \"tec revoke %s\"", strings.TrimSuffix(condition.Message, ".")+".", img.Name)
		case status.Progress != nil:
			news = fmt.Sprintf("downloaded %.1f of %.1f MiB", float64(status.Progress.ReadBytes)/(1<<20), float64(status.Progress.TotalBytes)/(1<<20))
		default:
			news = condition.Message
		}
		if news != shown {
			note(cmd, "%s", news)
		}
		shown = news
		return false, nil
	})
	if wait.Interrupted(err) {
		return errors.New("stopped waiting for " + img.Name + "; the operator goes on, and \"tec status\" shows it")
	}
	return err
}
