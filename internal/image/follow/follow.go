// Package follow finds the image that a source is to approve next.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/image/signature"
)

// maxCandidates is how many of the highest versions are tried, so that an unsigned one hides no signed one below it.
const maxCandidates = 10

// Sight is what one poll has found.
type Sight struct {
	// Top is what the tag, or the highest version, names.
	Top v1alpha1.TaggedImage
	// Reason and Message say why Top is not to be approved. They are empty if it is Next.
	Reason  v1alpha1.Reason
	Message string
	// Next is to be the source's newest image, and may be that already. It is nil if there is none.
	Next *v1alpha1.TaggedImage
}

// Poll asks the registry itself, since a mirror could name any image for a tag.
//
// No signature covers a tag, so whoever can push may give an old signed image a new one. A source therefore takes
// no image that it has had before, that was built before its newest, or that has a lower version.
func Poll(ctx context.Context, registry image.Registry, source *v1alpha1.ImageSource, signers signature.Signers) (seen Sight, _ error) {
	repository, err := registry.Repository(ctx, source.Spec.Repository)
	if err != nil {
		return seen, err
	}
	tags := []string{source.Spec.Tag}
	if source.Spec.Semver != "" {
		if tags, err = highest(ctx, repository, source.Spec.Semver); err != nil {
			return seen, err
		}
	}
	newest, had := cmp.Or(source.Status.Newest, &v1alpha1.TaggedImage{}), source.Status.Approved
	floor := newest
	if source.Status.Following != source.Spec.Following() {
		floor, had = &v1alpha1.TaggedImage{}, nil
	}
	for i, tag := range tags {
		digest, err := repository.Head(ctx, tag)
		if err != nil {
			return seen, fmt.Errorf("the tag %s: %w", tag, err)
		} else if digest.Algorithm != "sha256" {
			return seen, fmt.Errorf("the tag %s names a digest of %s, and not of sha256", tag, digest.Algorithm)
		}
		found := v1alpha1.TaggedImage{Tag: tag, Digest: v1alpha1.Digest(digest.Hex)}
		refuse := func(reason v1alpha1.Reason, why string) {
			if i == 0 {
				seen.Reason, seen.Message = reason, fmt.Sprintf("%s is %.19s…, which is not approved: %s.", tag, digest, why)
			}
		}
		if i == 0 {
			seen.Top = found
		}
		if found.Digest == newest.Digest {
			if seen.Next = newest; floor != newest {
				seen.Next = &v1alpha1.TaggedImage{Tag: tag, Digest: newest.Digest, Built: newest.Built}
			} else if tag != newest.Tag { // a higher tag on it must hide no later image
				continue
			}
			return seen, nil
		} else if was, is := version(floor.Tag), version(tag); source.Spec.Semver != "" && was != nil && is.LessThan(was) {
			refuse(v1alpha1.ReasonOlderImage, "its version is lower than "+floor.Tag)
			return seen, nil
		} else if slices.Contains(had, found.Digest) {
			refuse(v1alpha1.ReasonOlderImage, "this source has had it before, and has gone on to another")
			continue
		}
		if l := signers.LookIn(ctx, repository, digest); l.Err != nil {
			return seen, fmt.Errorf("the signatures of %s: %w", tag, l.Err)
		} else if l.Found.Refuses() {
			refuse(v1alpha1.ReasonNotSigned, l.Found.Problem)
			continue
		}
		built, err := repository.Built(ctx, digest)
		if err != nil {
			return seen, fmt.Errorf("the tag %s: %w", tag, err)
		} else if built.Unix() > 0 {
			found.Built = new(metav1.Unix(built.Unix(), 0))
		}
		if floor.Built != nil && (found.Built == nil || found.Built.Before(floor.Built)) {
			refuse(v1alpha1.ReasonOlderImage, "it was built before "+floor.Tag+", which is approved, or does not say when")
			continue
		}
		seen.Next = &found
		break
	}
	return seen, nil
}

// version is nil for a tag that is none.
func version(tag string) *semver.Version {
	v, _ := semver.StrictNewVersion(strings.TrimPrefix(tag, "v"))
	return v
}

// highest gives the tags of the highest versions in the range, the highest first.
func highest(ctx context.Context, repository *image.Repository, typed string) (tags []string, _ error) {
	wanted, err := semver.NewConstraint(strings.TrimSpace(typed))
	if err != nil {
		return nil, fmt.Errorf("spec.semver is not a range: %w", err)
	}
	all, err := repository.Tags(ctx)
	if err != nil {
		return nil, err
	}
	versions := map[string]*semver.Version{}
	for _, tag := range all {
		if v := version(tag); v != nil && wanted.Check(v) {
			versions[tag] = v
		}
	}
	if len(versions) == 0 {
		return nil, errors.New("no tag is a version in the range, as MAJOR.MINOR.PATCH")
	}
	tags = slices.SortedFunc(maps.Keys(versions), func(a, b string) int { return cmp.Or(versions[b].Compare(versions[a]), cmp.Compare(a, b)) })
	return tags[:min(len(tags), maxCandidates)], nil
}
