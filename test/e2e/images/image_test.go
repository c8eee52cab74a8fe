package images_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestUnusableImagesSayWhyAndApproveNothing(t *testing.T) {
	e := e2e.NewInstall(t)
	debian := fixture.Debian()
	wrongValue := strings.Replace(e2e.GoodBoot.Label("events"), e2e.GoodBoot.PCR(4).String(), e2e.GoodBoot.PCR(14).String(), 1)
	cases := map[string]string{
		"its events give":      e2e.Registry.Push("bad", fixture.Labelled(fixture.Image(), wrongValue)),
		"label is invalid":     e2e.Registry.Push("bad", fixture.Labelled(fixture.Image(), "{")),
		"no kernel at usr/lib": e2e.Registry.Push("bad", fixture.Image(debian.Loaders())),
		"truncated":            e2e.Registry.Push("bad", fixture.Image(debian.Loaders(), fixture.Layer(fixture.Entry{Path: fixture.KernelPath, Data: debian.Kernel[:1<<20]}))),
		"64 hex digits":        e2e.Registry.Host() + "/bad@sha256:abc",
	}
	good := e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	node := e.Enrol()
	e.Delete(good)
	n := 0
	for cause, reference := range cases {
		n++
		image := e.Image(fmt.Sprint("bad-", n), reference)
		e.Create(image)
		e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "cannot be approved", cause)
	}
	e.AwaitRefusal(node, http.StatusUnauthorized, "No image is approved")
}

func TestRegistryErrorsAreShownAndHeal(t *testing.T) {
	e := e2e.NewEnv(t)
	flaky := fixture.StartRegistry()
	t.Cleanup(flaky.Close)
	image := e.Image("a", flaky.Push("os", fixture.Labelled(fixture.Image(), e2e.GoodBoot.Label("events"))))
	e.StartOperator()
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
			e.Create(image)
		}
		if message := e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, fmt.Sprint("answered ", status), words); strings.Contains(message, "\x1b") {
			t.Errorf("the registry controls the terminal: %q", message)
		}
	}
	flaky.Intercept(nil)
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
}

func TestHangingRegistryHoldsUpNoOtherImage(t *testing.T) {
	e := e2e.NewEnv(t)
	slow := fixture.StartRegistry()
	t.Cleanup(slow.Close)
	reference := slow.Push("os", fixture.Image(fixture.Layer(fixture.Entry{Path: "file"})))
	slow.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	e.StartOperator()
	var stuck []*v1alpha1.ApprovedImage
	for i := range 4 {
		stuck = append(stuck, e.Image(fmt.Sprint("stuck-", i), reference))
		e.Create(stuck[i])
		e.AwaitReason(stuck[i], v1alpha1.Committed, v1alpha1.ReasonComputing)
	}
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	e.Delete(stuck[0])
	e.AwaitGone(stuck[0])
}

func TestLabelCommitsAtOnceAndLayersAddTheRest(t *testing.T) {
	e, d := e2e.NewInstall(t), fixture.Debian()
	slow := fixture.StartRegistry()
	t.Cleanup(slow.Close)
	img := fixture.Labelled(d.Image(d.Kernel), d.Boot(d.Kernel).Label("events"))
	reference, config := slow.Push("os", img), fixture.Must(img.ConfigName()).Hex
	hanging, fail := context.WithCancel(e.Context())
	defer fail()
	slow.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/blobs/") || strings.Contains(r.URL.Path, config) {
			return false
		}
		<-hanging.Done()
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	image := e.Approve("debian", reference)
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "Reading its layers")
	e.Unlocks(e.Enrol().Booted(d.Boot(d.Kernel)))
	changed := e.Enrol().Logged(d.Log(d.Kernel, []byte("changed")))
	e.AwaitRefusal(changed, http.StatusUnauthorized, "still being read")

	fail()
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "502")
	e.Unlocks(changed)
	slow.Intercept(nil)
	e.Until(image, "complete", func() bool { return image.Status.Source == v1alpha1.SourceLabelAndLayers })
	if message := e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted); message != "Nodes may boot this image." {
		t.Error(message)
	}
	e.AwaitRefusal(changed, http.StatusUnauthorized, "is not the kernel's own")

	e.AwaitReason(e.Approve("bare", e2e.Labelled(e2e.GoodBoot)), v1alpha1.Committed, v1alpha1.ReasonImageCommitted, "Unproven: the initramfs", "no kernel at usr/lib/modules")
}

func TestPrivateRegistryWithItsOwnCAAndAPullSecret(t *testing.T) {
	e := e2e.NewEnv(t)
	store := fixture.StartRegistry()
	t.Cleanup(store.Close)
	reference := store.Push("os", fixture.Labelled(fixture.Image(), e2e.GoodBoot.Label("events")))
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
	own, shared := e.Image("own", strings.Replace(reference, store.Host(), host, 1)), e.Image("shared", strings.Replace(reference, store.Host(), host, 1))
	e.Create(own)
	e.StartOperator()
	e.AwaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "unknown authority")
	e.Operator.Kill()

	ca := filepath.Join(t.TempDir(), "ca.crt")
	e.Must(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}), 0o600))
	trusting := func(o *controller.Options) { o.Registry.Roots = fixture.Must(image.LoadRoots([]string{ca})) }
	e.StartOperator(trusting)
	e.AwaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "401", "wants credentials")
	e.Patch(own, `{"spec":{"imagePullSecrets":[{"name":"pull"}]}}`)
	e.AwaitReason(own, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, `"pull" not found`)
	secret := e.Secret("pull")
	secret.Type = corev1.SecretTypeDockerConfigJson
	secret.StringData = map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths":{%q:{"username":"reader","password":"hunter2"}}}`, host)}
	e.Create(secret)
	e.AwaitReason(own, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)

	e.Operator.Kill()
	e.StartOperator(trusting, func(o *controller.Options) { o.Registry.PullSecrets = []string{"pull"} })
	e.Create(shared)
	if e.AwaitReason(shared, v1alpha1.Committed, v1alpha1.ReasonImageCommitted); e.Logs.Count("hunter2") > 0 {
		t.Fatal("the password is in the log")
	}
}
