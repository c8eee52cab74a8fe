package image

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Limits on what a registry may send before the layers.
const (
	maxConfigSize = 8 << 20
	maxVariants   = 8
)

// Architectures are those whose images are read out of an index, in this order.
var Architectures = []string{"amd64", "arm64"}

// Registry says how to reach registries. The zero value is anonymous, and uses
// plain HTTP on loopback only.
type Registry struct {
	// Keychain supplies credentials.
	Keychain authn.Keychain
	// Insecure lists the host[:port] of other registries that may use plain HTTP.
	Insecure []string
	// Allowed lists the private IP addresses, each with or without a port, that a registry may
	// redirect to or name as its token realm. Those in Insecure are allowed too.
	Allowed []string
	// Roots, if set, replaces the system's certificate authorities.
	Roots *x509.CertPool
	// Mirrors are tried in order before the registry that a reference names.
	Mirrors []Mirror
	// Architecture, if set, is the only one to read out of an index.
	Architecture string
	// Downloads, if set, bounds by its capacity how many images stream at once.
	Downloads chan struct{}
	// Cache, if set, saves downloading a layer again.
	Cache *LayerCache
	// Pauses, if set, keeps the waits that registries ask for.
	Pauses *Pauses
}

// Remote is an image, or each platform's in an index, whose manifest and config
// have been fetched.
type Remote struct {
	variants  []variant
	downloads chan struct{}
	cache     *LayerCache
	// size is that of all the layers, and read how much has been downloaded.
	size int64
	read atomic.Int64
}

type variant struct {
	image v1.Image
	// label is nil if there is none.
	label *v1alpha1.Measurements
}

// Open fetches an image's manifest and config. The context also covers later
// reads of its layers.
func (r Registry) Open(ctx context.Context, reference string) (*Remote, error) {
	ref, err := r.parse(reference)
	if err != nil {
		return nil, err
	}
	var failures string
	for _, mirrored := range mirrorsOf(ref, r.Mirrors) {
		opened, err := r.open(ctx, mirrored)
		if err == nil {
			return opened, nil
		}
		failures += fmt.Sprintf("; and from the mirror %s: %v", mirrored, err)
	}
	opened, err := r.open(ctx, reference)
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, failures)
	}
	return opened, nil
}

func (r Registry) open(ctx context.Context, reference string) (*Remote, error) {
	ref, err := r.parse(reference)
	if err != nil {
		return nil, err
	}
	top, err := r.get(ctx, ref)
	if err != nil {
		return nil, err
	}
	images, err := r.images(top)
	if err != nil {
		return nil, describe(err)
	}
	opened := &Remote{downloads: r.Downloads, cache: r.Cache}
	for _, img := range images {
		label, err := readLabel(img)
		if err != nil {
			return nil, err
		}
		manifest, _ := img.Manifest() // readLabel has checked it
		for _, layer := range manifest.Layers {
			opened.size += max(layer.Size, 0)
		}
		opened.variants = append(opened.variants, variant{img, label})
	}
	return opened, nil
}

func (r Registry) get(ctx context.Context, ref name.Reference) (*remote.Descriptor, error) {
	options, err := r.options(ctx, ref.Context().RegistryStr(), r.transport())
	if err != nil {
		return nil, err
	}
	top, err := remote.Get(ref, options...)
	return top, describe(err)
}

func (r Registry) options(ctx context.Context, host string, transport http.RoundTripper) ([]remote.Option, error) {
	options := []remote.Option{
		remote.WithContext(ctx),
		remote.WithTransport(pauseNoter{r.Pauses, host, &referrals{registry: r, host: host, next: transport}}),
		// The caller retries, and shows each failure meanwhile.
		remote.WithRetryStatusCodes(),
		remote.WithRetryPredicate(func(error) bool { return false }),
	}
	if r.Keychain != nil {
		options = append(options, remote.WithAuthFromKeychain(r.Keychain))
	}
	return options, r.Pauses.check(host)
}

// Resolve names an image by its digest. One that has a digest needs no registry.
func (r Registry) Resolve(ctx context.Context, reference string) (string, error) {
	ref, err := r.parse(reference)
	if err != nil {
		return "", err
	}
	if _, pinned := ref.(name.Digest); pinned {
		return CleanReference(reference), nil
	}
	// Never a mirror: it could name any image for a tag.
	top, err := r.get(ctx, ref)
	if err != nil {
		return "", err
	}
	return ref.Context().Digest(top.Digest.String()).Name(), nil
}

// images gives the one image, or those of an index that a node could boot.
func (r Registry) images(top *remote.Descriptor) ([]v1.Image, error) {
	if !top.MediaType.IsIndex() {
		img, err := top.Image()
		return []v1.Image{img}, err
	}
	index, err := top.ImageIndex()
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, unusable("its index does not parse: %w", err)
	}
	wanted := Architectures
	if r.Architecture != "" {
		wanted = []string{r.Architecture}
	}
	var images []v1.Image
	for i, architecture := range wanted {
		for _, entry := range manifest.Manifests {
			p := entry.Platform
			if fits := (p == nil && i == 0) || (p != nil && p.OS == "linux" && p.Architecture == architecture); !fits || !entry.MediaType.IsImage() {
				continue
			}
			if len(images) == maxVariants {
				return nil, unusable("its index has more than the limit of %d images for %s", maxVariants, strings.Join(wanted, " and "))
			}
			img, err := index.Image(entry.Digest)
			if err != nil {
				return nil, err
			}
			images = append(images, img)
		}
	}
	if len(images) == 0 {
		return nil, unusable("its index has no image for linux/%s", strings.Join(wanted, " or linux/"))
	}
	return images, nil
}

func readLabel(img v1.Image) (*v1alpha1.Measurements, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return nil, unusable("its manifest does not parse: %w", err)
	}
	if size := manifest.Config.Size; size < 0 || size > maxConfigSize {
		return nil, unusable("its config has %d bytes; the limit is %d", size, maxConfigSize)
	}
	config, err := img.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading its config: %w", describe(err))
	}
	label, ok := config.Config.Labels[boot.LabelName]
	if !ok {
		return nil, nil
	}
	m, err := boot.ParseLabel([]byte(label))
	if err != nil {
		return nil, unusable("its %s label is invalid: %w", boot.LabelName, err)
	}
	return m, nil
}

// CleanReference removes what typing adds to a reference.
func CleanReference(reference string) string {
	reference = strings.TrimPrefix(strings.TrimSpace(reference), "docker://")
	if repository, digest, ok := strings.Cut(reference, "@"); ok {
		return repository + "@" + strings.ToLower(digest)
	}
	return reference
}

func (r Registry) parse(reference string) (name.Reference, error) {
	reference = CleanReference(reference)
	ref, err := name.ParseReference(reference)
	if err == nil && r.allowsHTTP(ref.Context().RegistryStr()) {
		ref, err = name.ParseReference(reference, name.Insecure)
	}
	if err != nil {
		return nil, unusable("%.300q is not an image reference of the form registry/name@sha256:HEX, with 64 hex digits", reference)
	}
	return ref, nil
}

// ErrUnreachable is wrapped when a registry gives no answer or shuts us out. A node may fare better.
var ErrUnreachable = errors.New("unreachable registry")

// describe puts a registry's status and the likely cure before its own words.
func describe(err error) error {
	answer, ok := errors.AsType[*transport.Error](err)
	switch _, silent := errors.AsType[*url.Error](err); {
	case err == nil || errors.Is(err, ErrUnusable) || errors.Is(err, ErrUnreachable):
		return err
	case ok:
	case strings.Contains(err.Error(), "link-local"): // the library's refusal has no type
		return kindError{fmt.Errorf("the registry sends us to a private address, which --registry-allow must name: %w", err), ErrUnreachable}
	case silent:
		return kindError{err, ErrUnreachable}
	default:
		return err
	}
	hint := map[int]string{
		http.StatusNotFound:        " (check the name and the digest)",
		http.StatusUnauthorized:    " (it wants credentials, or has no such repository)",
		http.StatusForbidden:       " (the credentials do not allow this pull)",
		http.StatusTooManyRequests: " (it is limiting our requests)",
	}[answer.StatusCode]
	err = fmt.Errorf("the registry answered %d %s%s: %w", answer.StatusCode, http.StatusText(answer.StatusCode), hint, err)
	if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
		return kindError{err, ErrUnreachable}
	}
	return err
}

// Outage reports whether an error may pass by itself: the registry gave no answer, failed, or asked us to wait.
func Outage(err error) bool {
	answer, answered := errors.AsType[*transport.Error](err)
	_, silent := errors.AsType[net.Error](err)
	_, paused := errors.AsType[pause](err)
	return silent || paused || errors.Is(err, io.ErrUnexpectedEOF) ||
		(answered && (answer.StatusCode >= http.StatusInternalServerError || answer.StatusCode == http.StatusTooManyRequests))
}
