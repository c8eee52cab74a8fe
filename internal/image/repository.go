package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// Limits on what a Repository reads.
const (
	maxAnswerSize = 16 << 20
	MaxTags       = 100000
	// maxTagPages allows for a registry that gives 50 tags at a time, as some do.
	maxTagPages = 2000
)

// Repository reads the small things in one: tags, manifests and signatures. It logs in once.
type Repository struct {
	name.Repository
	registry Registry
	puller   *remote.Puller
	options  []remote.Option
}

// Repository opens that of a reference, which need have no tag or digest.
func (r Registry) Repository(ctx context.Context, reference string) (*Repository, error) {
	ref, err := r.parse(reference)
	if err != nil {
		return nil, err
	}
	host := ref.Context().RegistryStr()
	options, err := r.options(ctx, host, bounded{r.Pauses, host, r.transport()})
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(options...)
	return &Repository{ref.Context(), r, puller, append(options, remote.Reuse(puller))}, err
}

// Mirrored gives a reference as each of its mirrors has it, and then as it is.
func (r Registry) Mirrored(reference string) []string {
	if ref, err := r.parse(reference); err == nil {
		return append(mirrorsOf(ref, r.Mirrors), reference)
	}
	return []string{reference}
}

// bounded limits the size of an answer, and keeps to a pause that is asked for midway.
type bounded struct {
	pauses *Pauses
	host   string
	next   http.RoundTripper
}

func (b bounded) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := b.pauses.check(b.host); err != nil {
		return nil, err
	}
	answer, err := b.next.RoundTrip(req)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, maxAnswerSize)
	}
	return answer, err
}

// Tags lists them all.
func (r *Repository) Tags(ctx context.Context) (tags []string, _ error) {
	lister, err := r.puller.Lister(ctx, r.Repository)
	for pages := 0; err == nil && lister.HasNext(); pages++ {
		var page *remote.Tags
		if page, err = lister.Next(ctx); err == nil {
			if tags = append(tags, page.Tags...); len(tags) > MaxTags || pages == maxTagPages {
				return nil, fmt.Errorf("it has more than the limit of %d tags, in %d pages", MaxTags, maxTagPages)
			}
		}
	}
	return tags, describe(err)
}

// Head gives the digest that a tag names. Registries do not count that as a pull.
func (r *Repository) Head(ctx context.Context, tag string) (v1.Hash, error) {
	found, err := r.puller.Head(ctx, r.Tag(tag))
	if err != nil {
		return v1.Hash{}, describe(err)
	}
	return found.Digest, nil
}

// Manifest reads one, or gives nil if there is none.
func (r *Repository) Manifest(ctx context.Context, ref name.Reference) ([]byte, error) {
	found, err := r.puller.Get(ctx, ref)
	if answer, ok := errors.AsType[*transport.Error](err); ok && answer.StatusCode == http.StatusNotFound {
		return nil, nil
	} else if err != nil {
		return nil, describe(err)
	}
	return found.Manifest, nil
}

// Referrers lists what refers to a digest, by the referrers API or else by its tag.
func (r *Repository) Referrers(digest v1.Hash) ([]v1.Descriptor, error) {
	index, err := remote.Referrers(r.Digest(digest.String()), r.options...)
	if err != nil {
		return nil, describe(err)
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return manifest.Manifests, nil
}

// Blob reads one, of at most that size, and checks its digest.
func (r *Repository) Blob(ctx context.Context, digest v1.Hash, size int64) ([]byte, error) {
	layer, err := r.puller.Layer(ctx, r.Digest(digest.String()))
	if err != nil {
		return nil, describe(err)
	}
	content, err := layer.Compressed()
	if err != nil {
		return nil, describe(err)
	}
	defer content.Close()
	return io.ReadAll(http.MaxBytesReader(nil, content, size))
}

// Built is when an image was made, by its config, which its digest covers. Of an index it is the latest. It may be zero.
func (r *Repository) Built(ctx context.Context, digest v1.Hash) (latest time.Time, _ error) {
	top, err := r.puller.Get(ctx, r.Digest(digest.String()))
	if err != nil {
		return latest, describe(err)
	}
	images, err := r.registry.images(top)
	if err != nil {
		return latest, describe(err)
	}
	for _, img := range images {
		config, err := img.ConfigFile()
		if err != nil {
			return latest, describe(err)
		} else if config.Created.After(latest) {
			latest = config.Created.Time
		}
	}
	return latest, nil
}
