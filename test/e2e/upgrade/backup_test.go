package upgrade_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/standby"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func reader() backup.Reader { return fixture.Must(backup.NewReader(fixturePath("identity.txt"))) }

func (c *cluster) restore(file string) {
	c.Helper()
	c.restored = true
	c.tec("restore", "--identity", fixturePath("identity.txt"), file)
}

func TestOldBackupRestoresWhole(t *testing.T) {
	c := newCluster(t)
	c.restore(fixturePath("backup.age"))
	c.checkRestored()
	c.startOperator()
	c.states["window"] = v1alpha1.MachineState{VTPMOpenUntil: timeOf(storedWindow)}
	c.Await(c.migrated)

	c.Patch(c.machineOf("window"), fmt.Sprintf(`{"spec":{"state":{"vtpmOpenUntil":%q}}}`, openWindow))
	c.startBroker()
	c.checkVerdicts(keepsState)
	c.checkFirstUnlocks()
	// The backup has the key that this node has left, and the end of its rotation retires that.
	c.AwaitGone(c.Secret(nodes()["confirmed"].ID))
}

// checkRestored compares the namespace with objects.yaml, which is of the same moment as the backup.
func (c *cluster) checkRestored() {
	c.Helper()
	for _, stored := range e2e.DecodeAll(c.Env, readFixture("objects.yaml")) {
		fields := [][]string{{"spec"}, {"data"}, {"status", "measurements"}}
		switch kind := stored.GetKind(); {
		case kind == v1alpha1.MachineKind:
			for _, field := range []string{"key", "nextKey", "binding", "pastBindings", "lastAttestationTime", "lastBoot"} {
				fields = append(fields, []string{"status", field})
			}
		case kind == "ConfigMap" || kind == "Secret" && stored.GetLabels()[v1alpha1.RoleLabel] != "disk-key":
			continue // the operator makes these again
		}
		restored := &unstructured.Unstructured{}
		restored.SetGroupVersionKind(stored.GroupVersionKind())
		restored.SetNamespace(c.Namespace)
		restored.SetName(stored.GetName())
		e2e.Get(c.Env, restored)
		for _, field := range fields {
			got, _, _ := unstructured.NestedFieldNoCopy(restored.Object, field...)
			want, _, _ := unstructured.NestedFieldNoCopy(stored.Object, field...)
			if !bytes.Equal(fixture.Must(json.Marshal(got)), fixture.Must(json.Marshal(want))) {
				c.Errorf("%s %s has %v as %v, not %v", stored.GetKind(), stored.GetName(), field, got, want)
			}
		}
	}
}

func TestTypedStateSurvivesABackupAndARestore(t *testing.T) {
	c := newCluster(t)
	c.load()
	c.startOperator()
	c.Await(c.migrated)
	file := filepath.Join(t.TempDir(), "typed.age")
	c.tec("backup", "--recipient", reader().Recipients()[0], file)
	// The earlier release must refuse it, and not serve it without the state.
	if format := fixture.Must(reader().File(file)).Format; format < 2 {
		t.Fatalf("a backup with typed state has format %d", format)
	}

	t.Run("restored", func(t *testing.T) {
		c := newCluster(t)
		c.restore(file)
		c.startOperator()
		c.startBroker()
		c.awaitMigration()
		c.checkFirstUnlocks()
	})
	t.Run("standby", func(t *testing.T) {
		c := newCluster(t)
		c.retired = true
		c.checkStandby(file)
	})
}

func TestStandbyServesAnOldBackup(t *testing.T) {
	newCluster(t).checkStandby(fixturePath("backup.age"))
}

func (c *cluster) checkStandby(file string) {
	c.Helper()
	s, err := standby.Open(c.Context(), standby.Options{From: file, Reader: reader(), Log: c.Logger()})
	c.Must(err)
	defer s.Close()
	listener := fixture.Must(server.Listen(c.Context(), c.Host, 0))
	ctx, stop := context.WithCancel(c.Context())
	stopped := make(chan error)
	go func() { stopped <- s.Run(ctx, listener) }()
	defer func() { stop(); c.Must(<-stopped) }()
	c.BrokerURL = "http://" + listener.Addr().String()
	c.AwaitReady(c.BrokerURL)
	// A standby has no cluster to record a change in, and trusts no vendor but AMD and Intel.
	c.checkVerdicts(func(a attempt) bool { return !a.ChangesState && a.Evidence != "vtpm" })
}
