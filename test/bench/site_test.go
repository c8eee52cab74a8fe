//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"filippo.io/age"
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
	// log and stub are set on the defaults: the first image's event log, and a config with a join token.
	log   fixture.Log
	stub  *harness.Stub
	nodes []node
	// reboots counts those so far.
	reboots     int
	failedTries atomic.Int32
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

// onDefaults takes the profile away, and turns automatic backups on. It comes before install.
func (s *site) onDefaults() *site {
	debian := fixture.Debian()
	s.log, s.backupDir, s.identity = debian.Log(debian.Kernel, fixture.Initramfs(debian.Kernel)), s.b.TempDir(), must(age.GenerateX25519Identity())
	s.cluster.Spec.Profile, s.cluster.Spec.Recovery = "", v1alpha1.Recovery{Recipients: []string{s.identity.Recipient().String()}, URL: "file://" + s.backupDir}
	return s
}

// install adds the cluster object, the images, and the servers that are ours. The first image has real boot files.
func (s *site) install(images int) *site {
	check(s.b, cp.Client.Create(s.b.Context(), s.cluster))
	patience.AwaitTrue(s.b, cp.Client, s.cluster, &s.cluster.Status.Conditions, v1alpha1.Installed)
	debian := fixture.Debian()
	s.measure(0, registry.Push("os", debian.Image(debian.Kernel)))
	s.approveFurther(images)
	if s.serveEnrolment(); !s.cluster.Spec.UsesTrustee() {
		s.broker = s.serve(component.Broker)
	}
	if s.log != nil {
		s.stub = new(must(harness.ParseStub(must(s.command("ignition")))))
	}
	return s
}

// command runs tec as an administrator.
func (s *site) command(verb string) ([]byte, error) {
	return harness.Run(s.b.Context(), nil, nil, filepath.Join(workDir, "tec"), verb, "--kubeconfig", cp.Kubeconfig, "-n", s.namespace)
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

// madeUp is the boot of a further image, which shares no file with another.
func madeUp(number int) fixture.Boot {
	return fixture.MadeUpBoot(fmt.Sprint(number), fmt.Sprint(number))
}

func (s *site) approveFurther(images int) {
	for i := 1; i < images; i++ {
		s.measure(i, registry.Push("os", fixture.Labelled(fixture.Image(), madeUp(i).Label("events"))))
	}
}

// measure approves an image, and returns once its layers have been read.
func (s *site) measure(number int, reference string) *v1alpha1.ApprovedImage {
	approved := s.image(number)
	approved.Spec.Image, approved.Spec.TrustLabel = reference, number > 0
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

// reach is how a node reaches a server at that address.
func (s *site) reach(which *component.Server, address string) (at pin.Server, secret *corev1.Secret) {
	if secret = (&corev1.Secret{ObjectMeta: s.meta(which.TLSSecret(s.cluster.Spec))}); secret.Name == "" {
		return pin.Server{URL: "http://" + address}, nil
	}
	check(s.b, s.read(secret))
	return pin.Server{URL: "https://" + address, Cert: string(secret.Data["ca.crt"])}, secret
}

// serve starts a replica of a server, with its Secrets as a pod has them, and returns once it is ready.
func (s *site) serve(which *component.Server) server {
	port := freePort()
	args := []string{which.Command, "--listen-host", host, "--port", fmt.Sprint(port)}
	at, secret := s.reach(which, harness.Address(host, port))
	if dir := s.b.TempDir(); secret != nil {
		mount := func(folder, name string) string {
			path := filepath.Join(dir, folder, name)
			check(s.b, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, secret.Data[name], 0o600)))
			return path
		}
		if args = append(args, "--cert-path", mount("", corev1.TLSCertKey), "--key-path", mount("", corev1.TLSPrivateKeyKey)); which == component.Register {
			mount(component.Broker.ManagedSecret(), "ca.crt")
			mount(component.AKRegister.ManagedSecret(), "ca.crt")
			args = append(args, "--ca-dir", dir)
		}
	}
	p := s.tec(which.ServiceAccount, harness.Address(host, freePort()), args...)
	c := must(agent.NewClient(at))
	defer c.Close()
	patience.Await(s.b, func() error { _, err := harness.GetWith(s.b.Context(), c.HTTP, at.URL+"/readyz"); return err })
	return server{p, at}
}

func (s *site) serveEnrolment() {
	s.register, s.akRegister = s.serve(component.Register), s.serve(component.AKRegister)
	s.akRegister.URL += "/register-ak"
}

func (s *site) processes() []*harness.Process {
	return []*harness.Process{s.operator, s.register.Process, s.akRegister.Process, s.broker.Process}
}

// requests counts those that the site's components made of the API server.
type requests struct {
	writes, gets, lists, watches, brokerReads int
	// shared counts the writes that are to the cluster object, and so no node's.
	shared int
	// each counts them by who made them, and of what.
	each map[string]int
	// allSecrets counts the lists and watches of Secrets that have no selector.
	allSecrets int
}

// audit starts counting, and gives what stops it.
func (s *site) audit() func() requests {
	log := must(cp.Audit(s.namespace))
	return func() (n requests) {
		n.each = map[string]int{}
		for _, r := range must(log.Requests()) {
			if r.Verb == "list" && r.Name == kube.ProbeName {
				continue // one for each watch that is renewed, whatever the nodes do
			} else if r.Resource == "secrets" && (r.Verb == "list" || r.Verb == "watch") && !r.Selective {
				n.allSecrets++
			}
			if r.Account == component.Broker.ServiceAccount && (r.Verb == "get" || r.Verb == "list") {
				n.brokerReads++
			}
			switch n.each[fmt.Sprintf("%s: %s %s", r.Account, r.Verb, r.Resource)]++; r.Verb {
			case "get":
				n.gets++
			case "list":
				// A write of the cluster object's status lists these, which are few. The broker lists only when a
				// busy API server has ended its watch, and brokerReads has that.
				if r.Resource != "trustedexecutionclusters" && r.Resource != "deployments" && r.Account != component.Broker.ServiceAccount {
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
