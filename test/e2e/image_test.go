package e2e

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/image"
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

func TestLabelCommitsAtOnceAndLayersAddTheRest(t *testing.T) {
	e, d := newInstall(t), fixture.Debian()
	slow := fixture.StartRegistry()
	t.Cleanup(slow.Close)
	img := fixture.Labelled(d.Image(d.Kernel), d.Boot(d.Kernel).Label("events"))
	reference, config := slow.Push("os", img), must(img.ConfigName()).Hex
	hanging, fail := context.WithCancel(e.ctx)
	defer fail()
	slow.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/blobs/") || strings.Contains(r.URL.Path, config) {
			return false
		}
		<-hanging.Done()
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	image := e.approve("debian", reference)
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "Reading its layers")
	e.unlocks(e.enrol().booted(d.Boot(d.Kernel)))
	changed := e.enrol().logged(d.Log(d.Kernel, []byte("changed")))
	e.awaitRefusal(changed, http.StatusUnauthorized, "still being read")

	fail()
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "502")
	e.unlocks(changed)
	slow.Intercept(nil)
	e.until(image, "complete", func() bool { return image.Status.Source == v1alpha1.SourceLabelAndLayers })
	if message := e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted); message != "Nodes may boot this image." {
		t.Error(message)
	}
	e.awaitRefusal(changed, http.StatusUnauthorized, "is not the kernel's own")

	e.awaitReason(e.approve("bare", labelled(goodBoot)), v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "no kernel at usr/lib/modules")
}

func TestPrivateRegistryWithItsOwnCAAndAPullSecret(t *testing.T) {
	e := newEnv(t)
	store := fixture.StartRegistry()
	t.Cleanup(store.Close)
	reference := store.Push("os", fixture.Labelled(fixture.Image(), goodBoot.Label("events")))
	private := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "reader" || password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.Config.Handler.ServeHTTP(w, r)
	}))
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	t.Cleanup(private.Close)
	host := private.Listener.Addr().String()
	own, shared := e.image("own", strings.Replace(reference, store.Host(), host, 1)), e.image("shared", strings.Replace(reference, store.Host(), host, 1))
	e.create(own)
	e.startOperator()
	e.awaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "unknown authority")
	e.operator.kill()

	ca := filepath.Join(t.TempDir(), "ca.crt")
	e.must(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}), 0o600))
	trusting := func(o *controller.Options) { o.Registry.Roots = must(image.LoadRoots([]string{ca})) }
	e.startOperator(trusting)
	e.awaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "401", "wants credentials")
	e.patch(own, `{"spec":{"imagePullSecrets":[{"name":"pull"}]}}`)
	e.awaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, `"pull" not found`)
	secret := e.secret("pull")
	secret.Type = corev1.SecretTypeDockerConfigJson
	secret.StringData = map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths":{%q:{"username":"reader","password":"hunter2"}}}`, host)}
	e.create(secret)
	e.awaitReason(own, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)

	e.operator.kill()
	e.startOperator(trusting, func(o *controller.Options) { o.Registry.PullSecrets = []string{"pull"} })
	e.create(shared)
	if e.awaitReason(shared, v1alpha1.Committed, v1alpha1.ReasonImageCommitted); e.log.count("hunter2") > 0 {
		t.Fatal("the password is in the log")
	}
}
