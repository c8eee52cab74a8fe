package signature

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Limits on one image's signatures.
const (
	// MaxReferrers counts those that may be bundles. So many signatures under the tag are read too.
	MaxReferrers = 100
	MaxSize      = 256 << 10
	lookTimeout  = time.Minute
)

const (
	bundleType = "application/vnd.dev.sigstore.bundle"
	// Registries and clients that list a referrer by its config give this for a bundle.
	emptyType = "application/vnd.oci.empty.v1+json"
)

// Look asks for a signature of a reference by digest, at each mirror and then at its own registry.
// A signature proves itself, so it does not matter who serves it. Only the last can say that there is none.
func (s Signers) Look(ctx context.Context, registry image.Registry, reference string) (l Lookup) {
	_, hex, _ := strings.Cut(image.CleanReference(reference), "@")
	digest, err := v1.NewHash(hex)
	if err != nil {
		return Lookup{Found: v1alpha1.ImageSignature{Problem: "it is not named by a digest of 64 hex digits"}}
	}
	for _, at := range registry.Mirrored(reference) {
		repository, err := registry.Repository(ctx, at)
		if l = (Lookup{Err: err}); err == nil {
			l = s.LookIn(ctx, repository, digest)
		}
		if l.Found.Signer != "" {
			break
		}
	}
	return l
}

// search is one look at a repository.
type search struct {
	Signers
	repository *image.Repository
	digest     v1.Hash
	found      *v1alpha1.ImageSignature
	// others says what else is there. failed is set if a part could not be read.
	others []string
	failed error
}

// LookIn is Look in one repository.
func (s Signers) LookIn(ctx context.Context, repository *image.Repository, digest v1.Hash) Lookup {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	x := &search{Signers: s, repository: repository, digest: digest}
	if x.bundles(ctx); x.found == nil {
		x.tagged(ctx)
	}
	switch {
	case x.found != nil:
		return Lookup{Found: *x.found}
	case x.failed != nil:
		return Lookup{Err: x.failed}
	case x.others == nil:
		return Lookup{Found: v1alpha1.ImageSignature{Problem: "it has no signature, as a bundle or under the tag " + x.tag("sig")}}
	}
	slices.Sort(x.others)
	return Lookup{Found: v1alpha1.ImageSignature{Problem: text.Line("it has only "+text.Some(slices.Compact(x.others), 5), 1500)}}
}

func (x *search) tag(suffix string) string {
	return x.digest.Algorithm + "-" + x.digest.Hex + "." + suffix
}

// goOn notes a failure, and reports whether the search is still open.
func (x *search) goOn(err error) bool {
	x.failed = cmp.Or(x.failed, err)
	return x.failed == nil && x.found == nil
}

// newest keeps to the limit. Signers add at the end.
func (x *search) newest(all []v1.Descriptor, what string) []v1.Descriptor {
	if slices.Reverse(all); len(all) > MaxReferrers {
		x.others = append(x.others, fmt.Sprintf("more %s than the limit of %d", what, MaxReferrers))
	}
	return all[:min(len(all), MaxReferrers)]
}

// layers gives those of a manifest, if there is one.
func (x *search) layers(ctx context.Context, ref name.Reference) []v1.Descriptor {
	raw, err := x.repository.Manifest(ctx, ref)
	if !x.goOn(err) || raw == nil {
		return nil
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		x.others = append(x.others, "a manifest that does not parse")
		return nil
	}
	return manifest.Layers
}

// try reads a layer, and has it checked. An error of check says what the layer is instead.
func (x *search) try(ctx context.Context, layer v1.Descriptor, check func(content []byte) (*v1alpha1.ImageSignature, error)) {
	if layer.Size > MaxSize {
		x.others = append(x.others, fmt.Sprintf("something larger than a signature may be, which is %d KiB", MaxSize>>10))
		return
	}
	content, err := x.repository.Blob(ctx, layer.Digest, layer.Size)
	if err != nil && !image.Outage(err) { // one broken referrer must hide no other
		x.others = append(x.others, "something that cannot be read ("+err.Error()+")")
	} else if !x.goOn(err) {
		return
	} else if x.found, err = check(content); err != nil {
		x.found, x.others = nil, append(x.others, err.Error())
	}
}

// bundles must fetch each referrer, since an index need not say which are bundles.
func (x *search) bundles(ctx context.Context) {
	referrers, err := x.repository.Referrers(x.digest)
	referrers = slices.DeleteFunc(referrers, func(d v1.Descriptor) bool {
		return d.ArtifactType != "" && d.ArtifactType != emptyType && !strings.HasPrefix(d.ArtifactType, bundleType)
	})
	for _, referrer := range x.newest(referrers, "referrers") {
		if !x.goOn(err) {
			break
		} else if layers := x.layers(ctx, x.repository.Digest(referrer.Digest.String())); len(layers) == 1 && strings.HasPrefix(string(layers[0].MediaType), bundleType) {
			x.try(ctx, layers[0], func(content []byte) (*v1alpha1.ImageSignature, error) { return x.checkBundle(content, x.digest) })
		}
	}
	x.goOn(err)
}

// tagged goes on after a failure of bundles, since some registries answer a request for referrers with any error.
func (x *search) tagged(ctx context.Context) {
	earlier := x.failed
	x.failed = nil
	defer func() { x.failed = cmp.Or(earlier, x.failed) }()
	for _, layer := range x.newest(x.layers(ctx, x.repository.Tag(x.tag("sig"))), "signatures") {
		if x.goOn(nil) {
			x.try(ctx, layer, func(payload []byte) (*v1alpha1.ImageSignature, error) {
				return x.checkTagged(payload, layer.Annotations, x.digest)
			})
		}
	}
	if x.goOn(nil) && x.layers(ctx, x.repository.Tag(x.tag("att"))) != nil {
		x.others = append(x.others, "an attestation, which is no signature")
	}
}
