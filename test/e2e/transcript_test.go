package e2e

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
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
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
	for _, file := range must(filepath.Glob("testdata/*.txtar")) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			e := newEnv(t)
			e.startOperator(func(o *controller.Options) {
				o.Embedded, o.ListenHost, o.Target = true, e.host, e.target(administrator, nil)
			})
			e.install()
			spec := e.cluster.Spec
			e.brokerURL, e.akURL = "http://"+spec.PublicTrusteeAddr, "http://"+spec.PublicAttestationKeyRegisterAddr+"/register-ak"
			e.ignitionURL = fmt.Sprintf("http://%s:%d", e.host, spec.RegisterServerPort)
			e.awaitReady(e.brokerURL)
			e.awaitReady(e.ignitionURL)
			s := &script{env: e, nodes: map[string]node{}}
			testscript.RunT(inline{t}, testscript.Params{Files: []string{file}, RequireExplicitExec: true, Setup: s.setup, Cmds: s.commands()})
		})
	}
}

// inline runs a script in the test that owns its namespace.
type inline struct{ *testing.T }

func (i inline) Run(_ string, f func(testscript.T)) { f(i) }
func (inline) Parallel()                            {}
func (inline) Verbose() bool                        { return testing.Verbose() }

type script struct {
	*env
	nodes map[string]node
}

func (s *script) setup(env *testscript.Env) error {
	config := must(clientcmd.LoadFromFile(cp.Kubeconfig))
	config.Contexts[config.CurrentContext].Namespace = s.ns
	kubeconfig := filepath.Join(env.WorkDir, "kubeconfig")
	s.must(clientcmd.WriteToFile(*config, kubeconfig))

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
		for strings.HasSuffix(r.URL.Path, must(last.Digest()).Hex) && r.Context().Err() == nil {
			var images v1alpha1.ApprovedImageList
			if cp.Client.List(r.Context(), &images, client.InNamespace(s.ns)) == nil && strings.Contains(string(must(yaml.Marshal(images))), "readBytes") {
				time.Sleep(3 * time.Second)
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		return false
	})

	cert, key := fixture.Certificate(s.host)
	saved := "\ufeff" + strings.ReplaceAll(string(key)+string(cert), "\n", " \r\n")
	s.must(os.WriteFile(filepath.Join(env.WorkDir, "saved.pem"), []byte(saved), 0o600))
	s.must(os.WriteFile(filepath.Join(env.WorkDir, "clean.pem"), cert, 0o600))
	s.must(os.Symlink(filepath.Join(installed(), "tec"), filepath.Join(env.WorkDir, "kubectl-tec")))
	for name, value := range map[string]string{
		"KUBECONFIG": kubeconfig, "PATH": env.WorkDir + ":" + installed() + ":" + os.Getenv("PATH"),
		"REGISTRY": own.Host(), "IGNITION": s.ignitionURL, "BROKER": s.brokerURL,
	} {
		env.Setenv(name, value)
	}
	return nil
}

type command = func(ts *testscript.TestScript, negated bool, args []string)

func (s *script) commands() map[string]command {
	return map[string]command{
		"enrol": func(ts *testscript.TestScript, _ bool, args []string) {
			n := s.enrol()
			s.nodes[args[0]] = n
			ts.Setenv(args[0], v1alpha1.MachineName(n.id))
			s.awaitReason(s.machine(n.id), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
			secret := &corev1.Secret{ObjectMeta: s.meta(n.id)}
			ts.Setenv(args[0]+"_KEY", strings.Split(string(get(s.env, secret).Data["root"]), `"`)[7])
		},
		"unlock": func(_ *testscript.TestScript, negated bool, args []string) {
			n := s.nodes[args[0]].booted(fixture.MadeUpBoot("a", args[1]))
			if negated {
				s.awaitRefusal(n, http.StatusUnauthorized)
			} else {
				s.unlocks(n)
			}
			s.settle()
		},
		"clone": func(ts *testscript.TestScript, _ bool, args []string) {
			n := node{s.nodes[args[0]].id, fixture.NewSoftTPM(nil)}
			s.refused(s.register(n), http.StatusConflict)
			s.nodes[args[0]] = n
			ts.Setenv("KEY", s.keyOf(n).Name)
		},
		"apply": func(ts *testscript.TestScript, _ bool, args []string) {
			var object unstructured.Unstructured
			ts.Check(yaml.Unmarshal([]byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), &object.Object))
			object.SetNamespace(s.ns)
			ts.Check(cp.Client.Apply(s.ctx, client.ApplyConfigurationFromUnstructured(&object), client.ForceOwnership))
		},
		"until": func(ts *testscript.TestScript, _ bool, args []string) {
			s.await(func() error {
				err := ts.Exec(args[1], args[2:]...)
				return unless(strings.Contains(ts.ReadFile("stdout"), args[0]), fmt.Sprint(ts.ReadFile("stdout"), ts.ReadFile("stderr"), err))
			})
		},
	}
}
