package imagesource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func digestOf(img *v1alpha1.ApprovedImage) v1alpha1.Digest {
	_, hex, _ := strings.Cut(img.Spec.Image, "@sha256:")
	return v1alpha1.Digest(hex)
}

// adopt gives every image, by name. It takes back those that a restore or an orphaning delete has left with the source's label alone.
func adopt(ctx context.Context, p *kube.Pass, source *v1alpha1.ImageSource) ([]*v1alpha1.ApprovedImage, error) {
	var list v1alpha1.ApprovedImageList
	if err := p.List(ctx, &list); err != nil {
		return nil, err
	}
	all := slices.DeleteFunc(kube.Pointers(list.Items), func(img *v1alpha1.ApprovedImage) bool { return img.DeletionTimestamp != nil })
	slices.SortFunc(all, func(a, b *v1alpha1.ApprovedImage) int { return cmp.Compare(a.Name, b.Name) })
	for _, img := range all {
		if img.Labels[v1alpha1.ImageSourceLabel] != source.Name {
			continue
		}
		err := kube.Adopt(ctx, p, img, source, func(img *v1alpha1.ApprovedImage) {
			kube.DropOwners(img, func(ref metav1.OwnerReference) bool {
				return ref.UID != source.UID && (kube.IsKind(&ref, v1alpha1.ClusterKind) || kube.IsKind(&ref, v1alpha1.ImageSourceKind))
			})
			v1alpha1.SetAdoptedBy(img, "")
			img.Spec.ImagePullSecrets = source.Spec.ImagePullSecrets
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// approve makes the image's object, unless there is one, and gives all with it.
func approve(ctx context.Context, p *kube.Pass, source *v1alpha1.ImageSource, next v1alpha1.TaggedImage, all []*v1alpha1.ApprovedImage) ([]*v1alpha1.ApprovedImage, error) {
	if find(all, source, next.Digest) != nil {
		return all, nil
	}
	live, err := p.Live()
	if err = cmp.Or(err, p.Confirm(ctx, source)); err != nil {
		return nil, err
	}
	img := &v1alpha1.ApprovedImage{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%.12s", source.Name, next.Digest), Namespace: source.Namespace, Labels: map[string]string{v1alpha1.ImageSourceLabel: source.Name}},
		Spec:       v1alpha1.ApprovedImageSpec{Image: reference(source, next.Digest), ImagePullSecrets: source.Spec.ImagePullSecrets, ApprovedBy: v1alpha1.ImageSourceKind + "/" + source.Name},
	}
	if slices.ContainsFunc(all, func(other *v1alpha1.ApprovedImage) bool { return other.Name == img.Name }) { // as in the repository that it followed before
		img.Name = fmt.Sprintf("%s-%.12s", source.Name, boot.Sum([]byte(img.Spec.Image)))
	}
	kube.SetOwner(img, source)
	// One of that name is being deleted. Then it counts as revoked.
	if err := live.Create(ctx, img); err != nil {
		return all, client.IgnoreAlreadyExists(err)
	}
	log.FromContext(ctx).Info("made an ApprovedImage", "image", img.Spec.Image, "tag", next.Tag)
	return append(all, img), nil
}

func reference(source *v1alpha1.ImageSource, digest v1alpha1.Digest) string {
	return source.Spec.Repository + "@sha256:" + string(digest)
}

// find gives the object of one of the source's images, whoever has made it, or nil.
func find(all []*v1alpha1.ApprovedImage, source *v1alpha1.ImageSource, digest v1alpha1.Digest) *v1alpha1.ApprovedImage {
	if at := slices.IndexFunc(all, func(img *v1alpha1.ApprovedImage) bool { return img.Spec.Image == reference(source, digest) }); at >= 0 {
		return all[at]
	}
	return nil
}

// prune deletes the source's images that are older than the newest few which are committed, unless a Machine needs them.
// order has the digests, the newest last. It gives a sentence about those that it has spared, or "".
func (r *reconciler) prune(ctx context.Context, p *kube.Pass, source *v1alpha1.ImageSource, order []v1alpha1.Digest, all []*v1alpha1.ApprovedImage) (string, error) {
	own := slices.DeleteFunc(slices.Clone(all), func(img *v1alpha1.ApprovedImage) bool { return !kube.OwnedBy(img, source.UID) })
	old := slices.SortedFunc(slices.Values(own), func(a, b *v1alpha1.ApprovedImage) int {
		return cmp.Or(cmp.Compare(slices.Index(order, digestOf(b)), slices.Index(order, digestOf(a))), v1alpha1.Older(b, a))
	})
	for kept := 0; kept < source.Spec.Kept() && len(old) > 0; old = old[1:] {
		if old[0].Approves() {
			kept++
		}
	}
	if len(old) == 0 {
		return "", nil
	}
	var machines v1alpha1.MachineList
	rules, err := r.rules.Current(ctx)
	if err = cmp.Or(err, p.Peek(ctx, &machines)); err != nil || rules == nil {
		return "", err
	}
	needed, unseen := rules.InUse(kube.Pointers(machines.Items))
	if unseen != "" {
		return " No older image is deleted, because nothing says what " + unseen + " boots.", nil
	}
	spared := 0
	for _, img := range old {
		if needed.Has(img.Name) {
			spared++
		} else if err := p.Delete(ctx, img); err != nil {
			return "", err
		}
	}
	if spared == 0 {
		return "", nil
	}
	return " Machines boot, or would roll back to, " + text.Count(spared, "older image") + ".", nil
}
