package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// adminTools is a PATH that also has tec and age-keygen.
var adminTools = sync.OnceValue(func() string {
	cmd := exec.CommandContext(context.Background(), "go", "install", "filippo.io/age/cmd/age-keygen")
	cmd.Dir, cmd.Env, cmd.Stderr = fixture.Root(), append(os.Environ(), "GOBIN="+installed()), os.Stderr
	fixture.Check(cmd.Run())
	return installed() + ":" + os.Getenv("PATH")
})

// desk is where an administrator types.
type desk struct {
	*env
	dir  string
	vars []string
}

func (e *env) desk(plane *harness.ControlPlane) *desk {
	d := &desk{env: e, dir: e.TempDir()}
	d.vars = []string{"PATH=" + adminTools(), "HOME=" + d.dir, "KUBECONFIG=" + d.file("kubeconfig")}
	d.connect(plane)
	return d
}

func (d *desk) file(name string) string { return filepath.Join(d.dir, name) }
func (d *desk) set(name, value string)  { d.vars = append(d.vars, name+"="+value) }

func (d *desk) connect(plane *harness.ControlPlane) {
	config := must(clientcmd.LoadFromFile(plane.Kubeconfig))
	config.Contexts[config.CurrentContext].Namespace = d.ns
	d.must(clientcmd.WriteToFile(*config, d.file("kubeconfig")))
}

func (d *desk) try(script string) (string, error) {
	out, err := harness.Run(d.ctx, d.vars, []byte("y\n"), "bash", "-euo", "pipefail", "-c", "cd \"$HOME\"\n"+script)
	return string(out), err
}

func (d *desk) sh(script string) string {
	d.Helper()
	out, err := d.try(script)
	if err != nil {
		d.Fatalf("%s\n%s%v", script, out, err)
	}
	return out
}

func (d *desk) fails(script string, words ...string) {
	d.Helper()
	out, err := d.try(script)
	if err == nil {
		d.Fatalf("this succeeded: %s\n%s", script, out)
	}
	d.contains(out+err.Error(), words...)
}

// start runs one command in the background, with its output in the file of that name.
func (d *desk) start(log, command string) *harness.Process {
	p := must(harness.StartProcess(d.file(log), d.vars, "bash", "-c", "exec "+command))
	d.Cleanup(func() {
		if p.Kill(); d.Failed() {
			d.Logf("%s:\n%s", log, must(os.ReadFile(d.file(log))))
		}
	})
	return p
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// runbook returns the commands under a heading of docs/recovery.md.
func runbook(heading string) (commands string) {
	_, section, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(fixture.Root(), "docs", "recovery.md")))), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		commands += block[1]
	}
	if commands == "" {
		panic("the runbook has no commands under " + heading)
	}
	return commands
}

func (d *desk) firstBackup() {
	d.Helper()
	d.sh(runbook("Make an identity") + runbook("Back up"))
}

// boots has clevis try each slot in turn, as it does in an initramfs.
func (e *env) boots(n *harness.Node) error {
	ctx, cancel := context.WithTimeout(e.ctx, *patience)
	defer cancel()
	_, err := harness.Run(ctx, n.Env, nil, "bash", "-o", "pipefail", "-c",
		`. clevis-luks-common-functions; clevis_luks_unlock_device "$0" | cryptsetup open --test-passphrase --key-file - "$0"`, n.Disk)
	return err
}

func (e *env) header(n *harness.Node) *luks.Header { return must(luks.Device(n.Disk).Header(e.ctx)) }

// plane starts a control plane that this test may destroy, with an operator and our namespace.
func (d *desk) plane(name string) (c client.Client, destroy func()) {
	dir := d.file(name)
	d.must(os.Mkdir(dir, 0o700))
	plane := must(harness.StartControlPlane(dir))
	stop := sync.OnceFunc(func() { d.must(plane.Stop()) }) // which removes etcd's data too
	d.Cleanup(stop)
	d.connect(plane)
	d.must(plane.Client.Create(d.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: d.ns}}))
	operator := d.start(name+".log", "tec operator --embedded --listen-host "+d.host)
	return plane.Client, func() { operator.Kill(); stop() }
}

func TestFleetOutlivesItsControlPlane(t *testing.T) {
	e := newEnv(t)
	d := e.desk(cp)
	api, destroy := d.plane("first")
	images := fixture.StartRegistry()
	defer images.Close()
	cluster := e.newCluster()
	cluster.Spec.ManagedTLS = true
	e.must(api.Create(e.ctx, cluster))
	d.sh("tec approve --name a " + images.Push("a", fixture.Labelled(fixture.Image(), goodBoot.Label("events"))))

	// Another host than the cluster's, so that its certificate has to be made for it.
	standby := strings.Replace(e.host, ".0.", ".200.", 1)
	d.set("STANDBY", standby)
	d.set("PORT", fmt.Sprint(must(harness.FreePorts(standby, 1))[0]))
	d.sh(runbook("Give nodes a second address"))

	var nodes []*harness.Node
	keys := map[string]string{}
	for range 2 {
		var config string
		e.await(func() error {
			var ca corev1.Secret
			if err := api.Get(e.ctx, client.ObjectKey{Namespace: e.ns, Name: "tec-ca"}, &ca); err != nil {
				return err
			}
			c := must(agent.NewClient(pin.Server{URL: "https://" + harness.Address(e.host, cluster.Spec.RegisterServerPort), Cert: string(ca.Data["tls.crt"])}))
			defer c.Close()
			enrolment, err := harness.EnrolWith(e.ctx, c.HTTP, c.URL)
			if config = enrolment.RawConfig; err != nil {
				return err
			}
			keys[enrolment.ID] = ""
			return unless(len(enrolment.Servers) == 2, "the pin has no second address")
		})
		n := e.realNode(goodBoot)
		e.await(func() error { return n.Provision(e.ctx, config) })
		nodes = append(nodes, n)
	}
	stored := func(id string) *corev1.Secret {
		s := e.secret(id)
		e.must(api.Get(e.ctx, client.ObjectKeyFromObject(s), s))
		return s
	}
	for id := range keys {
		keys[id] = string(stored(id).Data["root"])
	}
	allBoot := func() {
		t.Helper()
		for _, n := range nodes {
			e.must(n.Boot(e.ctx, goodBoot))
			e.await(func() error { return n.Unlock(e.ctx, n.Disk) })
		}
	}
	e.contains(d.sh("tec status"), "Backup: needed")
	d.firstBackup()

	destroy()
	images.Close()
	if nodes[0].Unlock(e.ctx, nodes[0].Disk) == nil {
		t.Fatal("something still serves keys")
	}
	d.set("DEVICE", nodes[0].Disk)
	d.sh(runbook("Open a disk offline"))
	broker := d.start("cold.log", runbook("Cold start"))
	allBoot()
	e.must(nodes[0].Boot(e.ctx, fixture.MadeUpBoot("a", "unapproved")))
	e.contains(fmt.Sprint(nodes[0].Unlock(e.ctx, nodes[0].Disk)), standby, "refused (401)")
	if status := broker.Stop(); status != 0 {
		t.Fatalf("the broker exits with %d", status)
	}

	api, _ = d.plane("second")
	d.sh(runbook("Restore everything"))
	allBoot()
	e.must(api.Get(e.ctx, client.ObjectKeyFromObject(cluster), cluster))
	for id, key := range keys {
		m := e.machine(id)
		e.await(func() error {
			e.must(api.Get(e.ctx, client.ObjectKeyFromObject(m), m))
			return unless(kube.OwnedBy(m, cluster.UID) && kube.OwnedBy(stored(id), m.UID), "the owners are not rebuilt")
		})
		if string(stored(id).Data["root"]) != key || kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyReady) != v1alpha1.ReasonKeyPresent {
			t.Fatalf("%s has another key", id)
		}
		if strings.Contains(d.sh("cat *.log"), strings.Split(key, `"`)[7]) {
			t.Fatal("a key is in a log")
		}
	}
	e.contains(d.sh("tec restore --identity identity.txt fleet.age"), "0 created, 0 completed")
}
