package keys_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// runbook returns the commands under a heading of docs/recovery.md.
func runbook(heading string) (commands string) {
	_, section, _ := strings.Cut(string(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "docs", "recovery.md")))), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		commands += block[1]
	}
	if commands == "" {
		panic("the runbook has no commands under " + heading)
	}
	// The servers run in the test, so their Deployments have no pods, and the status always lists that.
	return strings.ReplaceAll(commands, "tec status\n", "tec status || true\n")
}

func firstBackup(d *e2e.Desk) {
	d.Helper()
	d.Set("BACKUP", "fleet.age")
	d.Shell(runbook("Make an identity") + runbook("Back up"))
}

func TestFleetOutlivesItsControlPlane(t *testing.T) {
	e := e2e.NewEnv(t)
	d := e.NewDesk(e2e.Plane)
	api, destroy := d.StartPlane("first")
	images := fixture.StartRegistry()
	defer images.Close()
	cluster := e.NewCluster()
	cluster.Spec.ManagedTLS = new(true)
	e.Must(api.Create(e.Context(), cluster))
	d.Shell("tec approve --name a " + images.Push("a", fixture.Labelled(fixture.Image(), e2e.GoodBoot.Label("events"))))

	// Another host than the cluster's, so that its certificate has to be made for it.
	standby := strings.Replace(e.Host, ".0.", ".200.", 1)
	d.Set("STANDBY", standby)
	d.Set("PORT", fmt.Sprint(fixture.Must(harness.FreePorts(standby, 1))[0]))
	d.Set("BACKUP", "file://"+t.TempDir())
	// A directory uses none of these.
	d.Set("AWS_ENDPOINT_URL", "http://"+harness.Address(e.Host, 1))
	d.Set("AWS_ACCESS_KEY_ID", "id")
	d.Set("AWS_SECRET_ACCESS_KEY", "password")
	for _, step := range []string{"Make an identity", "The recovery copy", "Automatic backups", "Sign backups", "Give nodes a second address"} {
		d.Shell(runbook(step))
	}

	var nodes []*harness.Node
	keys := map[string]string{}
	for range 2 {
		var config string
		e.Await(func() error {
			var ca corev1.Secret
			if err := api.Get(e.Context(), client.ObjectKey{Namespace: e.Namespace, Name: "tec-ca"}, &ca); err != nil {
				return err
			}
			c := fixture.Must(agent.NewClient(pin.Server{URL: "https://" + harness.Address(e.Host, cluster.Spec.RegisterServerPort), Cert: string(ca.Data["tls.crt"])}))
			defer c.Close()
			enrolment, err := harness.EnrolWith(e.Context(), c.HTTP, c.URL)
			if config = enrolment.RawConfig; err != nil {
				return err
			}
			keys[enrolment.ID] = ""
			return e2e.Unless(len(enrolment.Servers) == 2, "the pin has no second address")
		})
		n := e.RealNode(e2e.GoodBoot)
		e.Await(func() error { return n.Provision(e.Context(), config) })
		nodes = append(nodes, n)
	}
	stored := func(id string) *corev1.Secret {
		s := e.Secret(id)
		e.Must(api.Get(e.Context(), client.ObjectKeyFromObject(s), s))
		return s
	}
	for id := range keys {
		keys[id] = string(stored(id).Data["root"])
	}
	allBoot := func() {
		t.Helper()
		for _, n := range nodes {
			e.Must(n.Boot(e.Context(), e2e.GoodBoot))
			e.Await(func() error { return n.Unlock(e.Context(), n.Disk) })
		}
	}
	e.Await(func() error {
		status := d.Status()
		return e2e.Unless(e2e.Missing(status, "2 attested", "Backup: has every key") == "", status)
	})

	destroy()
	images.Close()
	if nodes[0].Unlock(e.Context(), nodes[0].Disk) == nil {
		t.Fatal("something still serves keys")
	}
	d.Set("DEVICE", nodes[0].Disk)
	d.Shell(runbook("With a backup"))
	broker := d.Start("cold.log", runbook("Cold start"))
	allBoot()
	e.Must(nodes[0].Boot(e.Context(), fixture.MadeUpBoot("a", "unapproved")))
	e.Contains(fmt.Sprint(nodes[0].Unlock(e.Context(), nodes[0].Disk)), standby, "refused (401)")
	if status := broker.Stop(); status != 0 {
		t.Fatalf("the broker exits with %d", status)
	}
	broker = d.Start("standby.log", runbook("Keep a standby broker running"))
	allBoot()
	broker.Kill()

	api, _ = d.StartPlane("second")
	d.Shell(runbook("Restore everything"))
	allBoot()
	e.Must(api.Get(e.Context(), client.ObjectKeyFromObject(cluster), cluster))
	for id, key := range keys {
		m := e.Machine(id)
		e.Await(func() error {
			e.Must(api.Get(e.Context(), client.ObjectKeyFromObject(m), m))
			return e2e.Unless(kube.OwnedBy(m, cluster.UID) && kube.OwnedBy(stored(id), m.UID), "the owners are not rebuilt")
		})
		if string(stored(id).Data["root"]) != key || kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyReady) != v1alpha1.ReasonKeyPresent {
			t.Fatalf("%s has another key", id)
		}
		if strings.Contains(d.Shell("cat *.log"), strings.Split(key, `"`)[7]) {
			t.Fatal("a key is in a log")
		}
	}
	e.Contains(d.Shell(runbook("Put an old etcd back")), "Restored: 0 created, 0 completed")
}
