//go:build cluster

// Package cluster installs a release archive on a cluster with real pods, by the
// commands in the archive's docs. run.sh starts it.
package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/internal/version"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	// release is the unpacked archive, and releaseImage the image in it.
	release      string
	releaseImage v1.ImageIndex
	registry     = os.Getenv("REGISTRY")

	api       client.Client
	clientset *kubernetes.Clientset
)

func TestMain(m *testing.M) {
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dist := os.Getenv("TEC_DIST")
	if dist == "" || registry == "" || os.Getenv("KUBECONFIG") == "" {
		return errors.New("run this suite with: make test-cluster")
	}
	if err := errors.Join(unpack(dist), connect()); err != nil {
		return err
	}
	m.Run()
	return nil
}

func unpack(dist string) error {
	top := fmt.Sprintf("tec-operator-%s-linux-%s", version.Version, runtime.GOARCH)
	_, err := harness.Run(context.Background(), nil, nil, "sh", "-ec",
		`cd "$1"; sha256sum -c SHA256SUMS; tar -xzf "$2.tar.gz"; mkdir image; tar -C image -xf "$2/image.tar"`, "sh", dist, top)
	if err != nil {
		return err
	}
	release = filepath.Join(dist, top)
	outer := must(layout.ImageIndexFromPath(filepath.Join(dist, "image")))
	releaseImage = must(outer.ImageIndex(must(outer.IndexManifest()).Manifests[0].Digest))
	return os.Setenv("PATH", filepath.Join(release, "bin")+":"+os.Getenv("PATH"))
}

func connect() error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	if clientset, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	api, err = client.New(config, client.Options{Scheme: scheme.Scheme})
	return err
}

// definitions names our CRDs that the cluster has.
func definitions(ctx context.Context) (found []string, err error) {
	out, err := harness.Run(ctx, nil, nil, "kubectl", "get", "crd", "-o", "name")
	for name := range strings.FieldsSeq(string(out)) {
		if strings.HasSuffix(name, ".trusted-execution-clusters.io") {
			found = append(found, name)
		}
	}
	return found, err
}

// push stores an image or an index as NAME:TAG, and returns its whole reference.
func push(nameAndTag string, image remote.Taggable) string {
	reference := registry + "/" + nameAndTag
	fixture.Check(remote.Push(must(name.ParseReference(reference)), image, remote.WithAuthFromKeychain(authn.DefaultKeychain)))
	return reference
}

func must[T any](value T, err error) T { return fixture.Must(value, err) }
