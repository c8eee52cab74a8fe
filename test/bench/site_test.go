//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// site is a namespace with the product installed.
type site struct {
	b                            *testing.B
	namespace                    string
	cluster                      *kube.Cluster
	operator                     *harness.Process
	operatorMetrics              string
	register, akRegister, broker server
	// boots are those of its approved images, which its nodes take in turn.
	boots []fixture.Boot
	// log, if set, is what every node boots and sends.
	log   fixture.Log
	nodes []node
	// backupDir, if set, takes its automatic backups, which identity opens.
	backupDir string
	identity  *age.X25519Identity
}

// server is a process, and how a node reaches it.
type server struct {
	*harness.Process
	pin.Server
}

// newSite starts the operator alone.
func newSite(b *testing.B, name string) *site {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"}}
	check(b, cp.Client.Create(b.Context(), namespace))
	s := &site{b: b, namespace: namespace.Name, cluster: must(harness.NewCluster(namespace.Name, host))}
	for _, object := range manifests.RBAC(s.namespace) {
		check(b, cp.Client.Apply(b.Context(), object))
	}
	s.startOperator()
	return s
}

// install adds the cluster object, the images, and the servers that are ours. The first image has real boot files.
func (s *site) install(images int, broker v1alpha1.KeyBroker) *site {
	s.cluster.Spec.KeyBroker = broker
	check(s.b, cp.Client.Create(s.b.Context(), s.cluster))
	patience.AwaitTrue(s.b, cp.Client, s.cluster, &s.cluster.Status.Conditions, v1alpha1.Installed)
	debian := fixture.Debian()
	s.approve(0, debian.Image(debian.Kernel), debian.Boot(debian.Kernel))
	for i := 1; i < images; i++ {
		boot := fixture.MadeUpBoot(fmt.Sprint(i), fmt.Sprint(i))
		s.approve(i, fixture.Labelled(fixture.Image(), boot.Label("events")), boot)
	}
	s.serveEnrolment()
	if broker == v1alpha1.BuiltinBroker {
		s.broker = s.serve(component.Broker, false)
	}
	return s
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: s.namespace}
}

func (s *site) read(obj client.Object) error {
	return cp.Client.Get(s.b.Context(), client.ObjectKeyFromObject(obj), obj)
}

func (s *site) image(number int) *v1alpha1.ApprovedImage {
	return &v1alpha1.ApprovedImage{ObjectMeta: s.meta(fmt.Sprint("image-", number))}
}

func (s *site) approve(number int, image v1.Image, boot fixture.Boot) {
	s.measure(number, registry.Push("os", image))
	s.boots = append(s.boots, boot)
}

// measure approves an image, and returns once its layers have been read.
func (s *site) measure(number int, reference string) *v1alpha1.ApprovedImage {
	approved := s.image(number)
	approved.Spec.Image = reference
	check(s.b, cp.Client.Create(s.b.Context(), approved))
	patience.Await(s.b, func() error {
		if err := s.read(approved); err != nil || !approved.Approves() || approved.Status.Layers != v1alpha1.LayersRead {
			return fmt.Errorf("%s is not measured: %v: %w", approved.Name, approved.Status.Conditions, err)
		}
		return nil
	})
	return approved
}

func freePort() int32 { return must(harness.FreePorts(host, 1))[0] }

// launch runs a program with its log in a file, until the benchmark ends.
func (s *site) launch(env []string, program string, args ...string) *harness.Process {
	log := filepath.Join(s.b.TempDir(), "log")
	p, err := harness.StartProcess(log, env, program, args...)
	check(s.b, err)
	s.b.Cleanup(func() {
		p.Kill()
		if content := must(os.ReadFile(log)); s.b.Failed() {
			fmt.Printf("%s in %s ends:\n%s\n", args[0], s.namespace, content[max(len(content)-600, 0):])
		}
	})
	return p
}

func (s *site) tec(account, metrics string, args ...string) *harness.Process {
	config := must(clientcmd.LoadFromFile(cp.Kubeconfig))
	for _, user := range config.AuthInfos {
		user.Impersonate = cp.As(s.namespace, account).Impersonate.UserName
	}
	kubeconfig := filepath.Join(s.b.TempDir(), "kubeconfig")
	check(s.b, clientcmd.WriteToFile(*config, kubeconfig))
	return s.launch(nil, filepath.Join(workDir, "tec"),
		append(args, "--kubeconfig", kubeconfig, "--namespace", s.namespace, "--metrics-addr", metrics)...)
}

// startOperator returns once it has been through each Machine and AttestationKey. It leaves out
// leader election, whose Lease is written every two seconds whatever happens.
func (s *site) startOperator() {
	metrics := harness.Address(host, freePort())
	s.operatorMetrics = "http://" + metrics + "/metrics"
	s.operator = s.tec(component.OperatorName, metrics, "operator", "--leader-elect=false")
	for _, controller := range []string{"machine", "attestationkey"} {
		patience.Await(s.b, func() error {
			page, err := harness.Get(s.b.Context(), s.operatorMetrics)
			_, rest, _ := strings.Cut(string(page), `controller_runtime_reconcile_total{controller="`+controller+`",result="success"}`)
			var done int
			if _, missing := fmt.Sscan(rest, &done); missing != nil || done < len(s.nodes) {
				return errors.Join(err, missing, fmt.Errorf("the %s controller has done %d", controller, done))
			}
			return nil
		})
	}
}

// serve starts a replica of a server, and returns once it is ready.
func (s *site) serve(which *component.Server, withTLS bool) server {
	port := freePort()
	args := []string{which.Command, "--listen-host", host, "--port", fmt.Sprint(port)}
	at := pin.Server{URL: "http://" + harness.Address(host, port)}
	if withTLS {
		cert, key := fixture.Certificate(host)
		certPath, keyPath := filepath.Join(s.b.TempDir(), "crt"), filepath.Join(s.b.TempDir(), "key")
		check(s.b, os.WriteFile(certPath, cert, 0o600))
		check(s.b, os.WriteFile(keyPath, key, 0o600))
		args = append(args, "--cert-path", certPath, "--key-path", keyPath)
		at = pin.Server{URL: "https://" + harness.Address(host, port), Cert: string(cert)}
	}
	p := s.tec(which.ServiceAccount, harness.Address(host, freePort()), args...)
	c := must(agent.NewClient(at))
	defer c.Close()
	patience.Await(s.b, func() error { _, err := harness.GetWith(s.b.Context(), c.HTTP, at.URL+"/readyz"); return err })
	return server{p, at}
}

func (s *site) serveEnrolment() {
	s.register, s.akRegister = s.serve(component.Register, false), s.serve(component.AKRegister, false)
	s.akRegister.URL += "/register-ak"
}

func (s *site) processes() []*harness.Process {
	return []*harness.Process{s.operator, s.register.Process, s.akRegister.Process, s.broker.Process}
}

// requests counts those that the site's components made of the API server.
type requests struct {
	writes, gets, lists, watches int
	// shared counts the writes that are to the cluster object, and so no node's.
	shared int
	// allSecrets counts the lists and watches of Secrets that have no selector.
	allSecrets int
}

// audit starts counting, and gives what stops it.
func (s *site) audit() func() requests {
	log := must(cp.Audit(s.namespace))
	return func() (n requests) {
		for _, r := range must(log.Requests()) {
			if r.Verb == "list" && r.Name == kube.ProbeName {
				continue // one for each watch that is renewed, whatever the nodes do
			} else if r.Resource == "secrets" && (r.Verb == "list" || r.Verb == "watch") && !r.Selective {
				n.allSecrets++
			}
			switch r.Verb {
			case "get":
				n.gets++
			case "list":
				// A write of the cluster object's status lists these, which are few.
				if r.Resource != "trustedexecutionclusters" && r.Resource != "deployments" {
					n.lists++
				}
			case "watch":
				n.watches++
			default:
				if n.writes++; strings.HasPrefix(r.Resource, "trustedexecutionclusters") {
					n.shared++
				}
			}
		}
		return n
	}
}
