package upgrade_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func fixturePath(name string) string { return fixture.Testdata("format-1", name) }

func readFixture(name string) []byte { return fixture.Must(os.ReadFile(fixturePath(name))) }

// node is an entry of nodes.json.
type node struct {
	ID, Boot string
	VM       v1alpha1.VMKind
	TPMs     map[string]string
	Attempts []attempt
}

// attempt is one request for a key, and the earlier release's answer.
type attempt struct {
	TPM, Evidence string
	Generation    v1alpha1.KeyGeneration
	verdict
	ChangesState bool
}

type verdict struct {
	Status           int
	Reason, Checksum string
}

var nodes = sync.OnceValue(func() map[string]node {
	var file struct{ Nodes map[string]node }
	fixture.Check(json.Unmarshal(readFixture("nodes.json"), &file))
	return file.Nodes
})

// tpm is the node's TPM of that name, after the node's boot.
func (n node) tpm(name string) *fixture.SoftTPM {
	block, _ := pem.Decode([]byte(n.TPMs[name]))
	tpm := &fixture.SoftTPM{Key: fixture.Must(x509.ParsePKCS8PrivateKey(block.Bytes)).(*rsa.PrivateKey)}
	if n.Boot == "recorded" {
		return tpm.Booted(fixture.RecordedLog("A").Boot())
	}
	return tpm.Booted(fixture.MadeUpBoot("a", "a"))
}

// storedWindow is when the window of the node "window" closes in the fixtures. The tests move it to
// openWindow. They cannot set the broker's clock back instead, since a test vendor's certificates
// and collateral are dated from today.
const storedWindow = "2026-12-31T00:18:51Z"

var openWindow = time.Now().Add(24 * time.Hour).UTC().Format(time.RFC3339)

// load puts objects.yaml in the namespace, as the earlier release left it.
func (c *cluster) load() {
	c.Helper()
	var uids [][2]types.UID
	remap := func(obj *unstructured.Unstructured) *unstructured.Unstructured {
		text := bytes.ReplaceAll(fixture.Must(obj.MarshalJSON()), []byte(storedWindow), []byte(openWindow))
		for _, uid := range uids {
			text = bytes.ReplaceAll(text, []byte(uid[0]), []byte(uid[1]))
		}
		remapped := &unstructured.Unstructured{}
		c.Must(remapped.UnmarshalJSON(text))
		return remapped
	}
	for _, stored := range e2e.DecodeAll(c.Env, readFixture("objects.yaml")) {
		obj := remap(stored)
		obj.SetNamespace(c.Namespace)
		obj.SetUID("")
		obj.SetResourceVersion("")
		c.Create(obj)
		uids = append(uids, [2]types.UID{stored.GetUID(), obj.GetUID()})
		for manager, status := range statusByManager(remap(stored)) {
			part := &unstructured.Unstructured{Object: map[string]any{"status": status}}
			part.SetGroupVersionKind(obj.GroupVersionKind())
			part.SetNamespace(c.Namespace)
			part.SetName(obj.GetName())
			c.Must(e2e.Plane.Client.Status().Apply(c.Context(), client.ApplyConfigurationFromUnstructured(part), manager))
		}
	}
}

// statusByManager splits a status among the field managers that wrote it. A manager can remove only
// its own fields, so their names are part of what a release stores.
func statusByManager(obj *unstructured.Unstructured) map[client.FieldOwner]map[string]any {
	const operator, binding, broker = "trusted-cluster-operator", "tec-binding", "tec-broker"
	status, found := obj.Object["status"].(map[string]any)
	if !found {
		return nil
	} else if obj.GetKind() != v1alpha1.MachineKind {
		return map[client.FieldOwner]map[string]any{operator: status}
	}
	parts := map[client.FieldOwner]map[string]any{operator: {}, binding: {}, broker: {}}
	for field, value := range status {
		switch field {
		case "key", "nextKey":
			parts[operator][field] = value
		case "binding", "pastBindings":
			parts[binding][field] = value
		case "conditions":
			attested := func(c any) bool { return c.(map[string]any)["type"] == "Attested" }
			parts[operator][field] = slices.DeleteFunc(slices.Clone(value.([]any)), attested)
			if i := slices.IndexFunc(value.([]any), attested); i >= 0 {
				parts[broker][field] = value.([]any)[i : i+1]
			}
		default:
			parts[broker][field] = value
		}
	}
	return parts
}

func timeOf(stamp string) *metav1.Time {
	return &metav1.Time{Time: fixture.Must(time.Parse(time.RFC3339, stamp))}
}
