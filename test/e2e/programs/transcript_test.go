package programs_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// TestTranscripts runs each of testdata/*.txtar in a namespace of its own, with an
// embedded operator. Beside testscript's own commands there are:
//
//	enrol NAME              enrols a node, and sets $NAME to its Machine
//	unlock NAME KERNEL      boots it with that kernel of the loaders "a"; with "!" it must be refused
//	clone NAME              gives it a new TPM, and sets $KEY to the AttestationKey that waits
//	apply FILE              applies a manifest
//	until TEXT COMMAND      runs the command until it prints that text
func TestTranscripts(t *testing.T) {
	t.Parallel()
	for _, file := range fixture.Must(filepath.Glob("testdata/*.txtar")) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			e := e2e.NewEnv(t)
			e.StartOperator(func(o *controller.Options) {
				o.Embedded, o.ListenHost, o.Target = true, e.Host, e.Target(e2e.Administrator, nil)
			})
			e.Install()
			spec := e.Cluster.Spec
			e.BrokerURL, e.AKURL = "http://"+spec.PublicTrusteeAddr, "http://"+spec.PublicAttestationKeyRegisterAddr+"/register-ak"
			e.IgnitionURL = fmt.Sprintf("http://%s:%d", e.Host, spec.RegisterServerPort)
			e.AwaitReady(e.BrokerURL)
			e.AwaitReady(e.IgnitionURL)
			s := &script{Env: e, nodes: map[string]e2e.Node{}}
			testscript.RunT(inline{t}, testscript.Params{Files: []string{file}, RequireExplicitExec: true, Setup: s.setup, Cmds: s.commands()})
		})
	}
}

// inline runs a script in the test that owns its namespace.
type inline struct{ *testing.T }

func (i inline) Run(_ string, f func(testscript.T)) { f(i) }

func (inline) Parallel() {}

func (inline) Verbose() bool { return testing.Verbose() }

type script struct {
	*e2e.Env
	nodes map[string]e2e.Node
}

func (s *script) setup(env *testscript.Env) error {
	config := fixture.Must(clientcmd.LoadFromFile(e2e.Plane.Kubeconfig))
	config.Contexts[config.CurrentContext].Namespace = s.Namespace
	kubeconfig := filepath.Join(env.WorkDir, "kubeconfig")
	s.Must(clientcmd.WriteToFile(*config, kubeconfig))

	own := fixture.StartRegistry()
	env.Defer(own.Close)
	for _, kernel := range []string{"a", "b"} {
		env.Setenv("IMAGE_"+strings.ToUpper(kernel), own.Push(kernel, fixture.Labelled(fixture.Image(), fixture.MadeUpBoot("a", kernel).Label("events"))))
	}
	own.Push("empty", fixture.Image(fixture.Layer(fixture.Entry{Path: "etc/motd"})))
	last := fixture.Layer(fixture.Entry{Path: fixture.UKIPath, Data: fixture.UKI("257", fixture.Sections("linux", "initrd")...)})
	own.Push("slow", fixture.Image(fixture.Layer(fixture.Entry{Path: "etc/motd"}), last))
	// The last layer of "slow" comes only once the download's progress is on show.
	own.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		for strings.HasSuffix(r.URL.Path, fixture.Must(last.Digest()).Hex) && r.Context().Err() == nil {
			var images v1alpha1.ApprovedImageList
			if e2e.Plane.Client.List(r.Context(), &images, client.InNamespace(s.Namespace)) == nil && strings.Contains(string(fixture.Must(yaml.Marshal(images))), "readBytes") {
				time.Sleep(3 * time.Second)
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		return false
	})

	cert, key := fixture.Certificate(s.Host)
	saved := "\ufeff" + strings.ReplaceAll(string(key)+string(cert), "\n", " \r\n")
	s.Must(os.WriteFile(filepath.Join(env.WorkDir, "saved.pem"), []byte(saved), 0o600))
	s.Must(os.WriteFile(filepath.Join(env.WorkDir, "clean.pem"), cert, 0o600))
	s.Must(os.Symlink(filepath.Join(e2e.Installed(), "tec"), filepath.Join(env.WorkDir, "kubectl-tec")))
	for name, value := range map[string]string{
		"KUBECONFIG": kubeconfig, "PATH": env.WorkDir + ":" + e2e.Installed() + ":" + os.Getenv("PATH"),
		"REGISTRY": own.Host(), "IGNITION": s.IgnitionURL, "BROKER": s.BrokerURL,
	} {
		env.Setenv(name, value)
	}
	return nil
}

type command = func(ts *testscript.TestScript, negated bool, args []string)

func (s *script) commands() map[string]command {
	return map[string]command{
		"enrol": func(ts *testscript.TestScript, _ bool, args []string) {
			n := s.Enrol()
			s.nodes[args[0]] = n
			ts.Setenv(args[0], v1alpha1.MachineName(n.ID))
			s.AwaitReason(s.Machine(n.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
			secret := &corev1.Secret{ObjectMeta: s.Meta(n.ID)}
			ts.Setenv(args[0]+"_KEY", strings.Split(string(e2e.Get(s.Env, secret).Data["root"]), `"`)[7])
		},
		"unlock": func(_ *testscript.TestScript, negated bool, args []string) {
			n := s.nodes[args[0]].Booted(fixture.MadeUpBoot("a", args[1]))
			if negated {
				s.AwaitRefusal(n, http.StatusUnauthorized)
			} else {
				s.Unlocks(n)
			}
			s.Settle()
		},
		"clone": func(ts *testscript.TestScript, _ bool, args []string) {
			n := e2e.Node{ID: s.nodes[args[0]].ID, TPM: fixture.NewSoftTPM(nil)}
			s.Refused(s.Register(n), http.StatusConflict)
			s.nodes[args[0]] = n
			ts.Setenv("KEY", s.KeyOf(n).Name)
		},
		"apply": func(ts *testscript.TestScript, _ bool, args []string) {
			var object unstructured.Unstructured
			ts.Check(yaml.Unmarshal([]byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), &object.Object))
			object.SetNamespace(s.Namespace)
			ts.Check(e2e.Plane.Client.Apply(s.Context(), client.ApplyConfigurationFromUnstructured(&object), client.ForceOwnership))
		},
		"until": func(ts *testscript.TestScript, _ bool, args []string) {
			s.Await(func() error {
				err := ts.Exec(args[1], args[2:]...)
				return e2e.Unless(strings.Contains(ts.ReadFile("stdout"), args[0]), fmt.Sprint(ts.ReadFile("stdout"), ts.ReadFile("stderr"), err))
			})
		},
	}
}
