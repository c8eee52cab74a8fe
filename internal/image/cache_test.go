package image_test

import (
	"net/http"
	"path"
	"reflect"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func measureThrough(t *testing.T, cache *image.LayerCache, reference string) (*v1alpha1.Measurements, error) {
	remote := fixture.Must(image.Registry{Cache: cache}.Open(t.Context(), reference))
	measured, err := remote.Measure()
	if err != nil {
		return nil, err
	} else if p := remote.Progress(); p.ReadBytes != p.TotalBytes {
		t.Errorf("the progress ends at %+v", p)
	}
	return measured.Measurements, nil
}

func TestMeasuredLayerIsNotDownloadedAgain(t *testing.T) {
	r, d, cache := startRegistry(t), fixture.Debian(), image.NewLayerCache()
	// This initramfs is found only by a second download, which is remembered too.
	loaders, kernel := d.Loaders(), fixture.Layer(append(fixture.Ostree(fixture.KernelPath, d.GRUB), fixture.Ostree(fixture.InitramfsPath, []byte("small"))...)...)
	newKernel := fixture.Layer(entry{Path: fixture.KernelPath, Data: d.Shim})
	first, update := r.Push("os", fixture.Image(loaders, kernel)), r.Push("other", fixture.Image(loaders, kernel, newKernel))
	wantFirst, wantUpdate := fixture.Must(measure(first)), fixture.Must(measure(update))
	fixture.Must(measureThrough(t, cache, first))

	var fetched sync.Map
	r.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		fetched.Store(path.Base(req.URL.Path), true)
		return false
	})
	// The update's layer hides a file of a shared one, which the first image must still see.
	gotUpdate, gotFirst := fixture.Must(measureThrough(t, cache, update)), fixture.Must(measureThrough(t, cache, first))
	if !reflect.DeepEqual(gotUpdate, wantUpdate) || !reflect.DeepEqual(gotFirst, wantFirst) || reflect.DeepEqual(wantFirst, wantUpdate) {
		t.Errorf("got %+v and %+v; want %+v and %+v", gotFirst, gotUpdate, wantFirst, wantUpdate)
	}
	for i, layer := range []v1.Layer{loaders, kernel, newKernel} {
		if _, got := fetched.Load(fixture.Must(layer.Digest()).String()); got != (i == 2) {
			t.Errorf("layer %d: downloaded = %t", i+1, got)
		}
	}
}

func TestLayerThatFailsItsDigestIsNotRemembered(t *testing.T) {
	r, cache := startRegistry(t), image.NewLayerCache()
	// Not compressed, so that the forgery has the right size.
	archive := func(version string) []byte {
		return fixture.Tar(entry{Path: fixture.UKIPath, Data: fixture.UKI(version, sections...)})
	}
	genuine := fixture.RawLayer(archive("257"))
	reference := r.Push("os", fixture.Image(genuine))
	r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		forged := path.Base(req.URL.Path) == fixture.Must(genuine.Digest()).String()
		if forged {
			_, _ = w.Write(archive("256"))
		}
		return forged
	})
	if m, err := measureThrough(t, cache, reference); err == nil {
		t.Fatal("a forged layer gave", m)
	}
	r.Intercept(nil)
	if got, err := measureThrough(t, cache, reference); err != nil || !reflect.DeepEqual(got, fixture.Must(measure(reference))) {
		t.Errorf("got %+v, %v", got, err)
	}
}
