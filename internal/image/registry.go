package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
)

const maxConfigSize = 8 << 20

// Registry says how to reach registries. The zero value is anonymous, and uses
// plain HTTP on loopback only.
type Registry struct {
	// Keychain supplies credentials.
	Keychain authn.Keychain
	// Insecure lists the host[:port] of other registries that may use plain HTTP.
	Insecure []string
	// Downloads, if set, bounds by its capacity how many images stream at once.
	Downloads chan struct{}
}

// Remote is an image whose manifest and config have been fetched.
type Remote struct {
	image     v1.Image
	label     *string
	downloads chan struct{}
}

// Open fetches an image's manifest and config. The context also covers later
// reads of its layers.
func (r Registry) Open(ctx context.Context, reference string) (*Remote, error) {
	ref, err := r.parse(reference)
	if err != nil {
		return nil, err
	}
	options := []remote.Option{
		remote.WithContext(ctx),
		remote.WithTransport(r.transport()),
		// The caller retries, and shows each failure meanwhile.
		remote.WithRetryStatusCodes(),
		remote.WithRetryPredicate(func(error) bool { return false }),
	}
	if r.Keychain != nil {
		options = append(options, remote.WithAuthFromKeychain(r.Keychain))
	}
	img, err := remote.Image(ref, options...)
	if err != nil {
		return nil, describe(err)
	}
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
	opened := &Remote{image: img, downloads: r.Downloads}
	if label, ok := config.Config.Labels[boot.LabelName]; ok {
		opened.label = &label
	}
	return opened, nil
}

func (r Registry) parse(reference string) (name.Reference, error) {
	reference = strings.TrimSpace(reference)
	if repository, digest, ok := strings.Cut(reference, "@"); ok {
		reference = repository + "@" + strings.ToLower(digest)
	}
	ref, err := name.ParseReference(reference)
	if err == nil && r.allowsHTTP(ref.Context().RegistryStr()) {
		ref, err = name.ParseReference(reference, name.Insecure)
	}
	if err != nil {
		return nil, unusable("%.300q is not an image reference of the form registry/name@sha256:HEX, with 64 hex digits", reference)
	}
	return ref, nil
}

// Measure returns the label's measurements if the image has one, and otherwise
// predicts them from its boot files.
func (r *Remote) Measure() (*v1alpha1.Measurements, v1alpha1.MeasurementSource, error) {
	if r.label != nil {
		m, err := boot.ParseLabel([]byte(*r.label))
		if err != nil {
			return nil, "", unusable("its %s label is invalid: %w", boot.LabelName, err)
		}
		return m, v1alpha1.SourceLabel, nil
	}
	files, err := r.Files()
	if errors.Is(err, ErrNoBootFiles) {
		return nil, "", fmt.Errorf("it has no %s label, and %w", boot.LabelName, err)
	} else if err != nil {
		return nil, "", err
	}
	m, err := boot.Measure(files)
	if err != nil {
		return nil, "", unusableError{err}
	}
	return m, v1alpha1.SourceLayers, nil
}

// Files streams the layers and finds the boot files in them.
func (r *Remote) Files() (boot.Files, error) {
	layers, err := r.image.Layers()
	if err != nil {
		return boot.Files{}, describe(err)
	}
	if r.downloads != nil {
		r.downloads <- struct{}{}
		defer func() { <-r.downloads }()
	}
	openers := make([]opener, len(layers))
	for i, layer := range layers {
		openers[i] = layer.Compressed
	}
	files, err := fromLayers(openers)
	return files, describe(err)
}

// describe puts a registry's status and the likely cure before its own words.
func describe(err error) error {
	answer, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	hint := map[int]string{
		http.StatusNotFound:        " (check the name and the digest)",
		http.StatusUnauthorized:    " (it wants credentials, or has no such repository)",
		http.StatusForbidden:       " (the credentials do not allow this pull)",
		http.StatusTooManyRequests: " (it is limiting our requests)",
	}[answer.StatusCode]
	return fmt.Errorf("the registry answered %d %s%s: %w", answer.StatusCode, http.StatusText(answer.StatusCode), hint, err)
}
