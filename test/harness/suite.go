package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Suite is what the tests of one package share.
type Suite struct {
	ControlPlane *ControlPlane
	Registry     *fixture.Registry
	Dir          string
}

// Main is the body of a TestMain. It gives prepare a running Suite, and stops that after the tests.
func Main(m *testing.M, prepare func(Suite) error) {
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if err := runSuite(m, prepare); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M, prepare func(Suite) error) (err error) {
	var s Suite
	if s.Dir, err = os.MkdirTemp("", "tec"); err != nil {
		return err
	}
	defer os.RemoveAll(s.Dir)
	if s.ControlPlane, err = StartControlPlane(s.Dir); err != nil {
		return err
	}
	s.Registry = fixture.StartRegistry()
	defer s.Registry.Close()
	if err = prepare(s); err == nil {
		m.Run()
	}
	return errors.Join(err, s.ControlPlane.Stop())
}

// Build puts programs of ours in dir. args are flags and packages for "go build".
func Build(dir string, args ...string) error {
	_, err := Run(context.Background(), []string{"CGO_ENABLED=0"}, nil, "go", append([]string{"build", "-C", fixture.Root(), "-o", dir + "/"}, args...)...)
	return err
}

// Patience is how long a test waits for any one outcome. It measures nothing, so make it long.
type Patience time.Duration

// Await fails the test unless check comes to return nil.
func (p Patience) Await(t testing.TB, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(p))
	defer cancel()
	if err := Await(ctx, check); err != nil {
		t.Fatal(err)
	}
}

// AwaitTrue waits for a condition about obj's present spec. conditions points into obj.
func (p Patience) AwaitTrue(t testing.TB, c client.Reader, obj client.Object, conditions *[]metav1.Condition, kind v1alpha1.ConditionType) {
	t.Helper()
	p.Await(t, func() error {
		err := c.Get(t.Context(), client.ObjectKeyFromObject(obj), obj)
		found := kube.FindCondition(*conditions, kind)
		if err == nil && (found == nil || found.Status != metav1.ConditionTrue || found.ObservedGeneration != obj.GetGeneration()) {
			return fmt.Errorf("%s of %s is %+v", kind, obj.GetName(), found)
		}
		return err
	})
}
