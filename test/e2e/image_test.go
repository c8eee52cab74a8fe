package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestUnusableImagesSayWhyAndApproveNothing(t *testing.T) {
	e := newInstall(t)
	debian := fixture.Debian()
	wrongValue := strings.Replace(goodBoot.Label("events"), goodBoot.PCR(4).String(), goodBoot.PCR(14).String(), 1)
	cases := map[string]string{
		"its events give":      registry.Push("bad", fixture.Labelled(fixture.Image(), wrongValue)),
		"label is invalid":     registry.Push("bad", fixture.Labelled(fixture.Image(), "{")),
		"no kernel at usr/lib": registry.Push("bad", fixture.Image(debian.Loaders())),
		"truncated":            registry.Push("bad", fixture.Image(debian.Loaders(), fixture.Layer(fixture.Entry{Path: fixture.KernelPath, Data: debian.Kernel[:1<<20]}))),
		"64 hex digits":        registry.Host() + "/bad@sha256:abc",
	}
	n := 0
	for cause, reference := range cases {
		n++
		image := e.image(fmt.Sprint("bad-", n), reference)
		e.create(image)
		e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "cannot be approved", cause)
	}
	e.awaitRefusal(e.enrol(), http.StatusUnauthorized, "No image is approved")
}

func TestL3RegistryErrorsAreShownAndHeal(t *testing.T) {
	e := newEnv(t)
	flaky := fixture.StartRegistry()
	t.Cleanup(flaky.Close)
	image := e.image("a", flaky.Push("os", fixture.Labelled(fixture.Image(), goodBoot.Label("events"))))
	e.startOperator()
	for i, status := range []int{404, 401, 429} {
		words := fmt.Sprint("the registry's own words ", i)
		flaky.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "/manifests/") {
				return false
			}
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"errors":[{"code":"DENIED","message":"%s\u001b[2J"}]}`, words)
			return true
		})
		if i == 0 {
			e.create(image)
		}
		if message := e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, fmt.Sprint("answered ", status), words); strings.Contains(message, "\x1b") {
			t.Errorf("the registry controls the terminal: %q", message)
		}
	}
	flaky.Intercept(nil)
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
}

func TestHangingRegistryHoldsUpNoOtherImage(t *testing.T) {
	e := newEnv(t)
	slow := fixture.StartRegistry()
	t.Cleanup(slow.Close)
	reference := slow.Push("os", fixture.Image(fixture.Layer(fixture.Entry{Path: "file"})))
	slow.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	e.startOperator()
	var stuck []*v1alpha1.ApprovedImage
	for i := range 4 {
		stuck = append(stuck, e.image(fmt.Sprint("stuck-", i), reference))
		e.create(stuck[i])
		e.awaitReason(stuck[i], v1alpha1.Committed, v1alpha1.ReasonComputing)
	}
	e.approve("a", labelled(goodBoot))
	e.delete(stuck[0])
	e.awaitGone(stuck[0])
}
