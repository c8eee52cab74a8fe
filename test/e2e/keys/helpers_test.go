package keys_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func administrator(e *e2e.Env) *kube.Client {
	return fixture.Must(e.Target(e2e.Administrator, nil).NewClient(kube.AdminManager))
}

// enrolled is a node that has had its key.
type enrolled struct {
	e2e.Node
	key kbs.DiskKey
}

func enrol(e *e2e.Env) enrolled {
	e.Helper()
	n := e.Enrol()
	return enrolled{n, e.Unlocks(n)}
}

// opens waits until the broker at BrokerURL gives the node the key that it first had.
func (n enrolled) opens(e *e2e.Env) {
	e.Helper()
	e.Await(func() error {
		key, err := e.Unlock(n.Node)
		return cmp.Or(err, e2e.Unless(key.Checksum() == n.key.Checksum(), "another key"))
	})
}

// revoke deletes the node's Machine, and waits until its key Secret has gone too.
func (n enrolled) revoke(e *e2e.Env) enrolled {
	e.Helper()
	e.Delete(e.Machine(n.ID))
	e.AwaitGone(e.Machine(n.ID), e.Secret(n.ID))
	return n
}

func (n enrolled) isRefused(e *e2e.Env) {
	e.Helper()
	e.AwaitRefusal(n.Node, http.StatusUnauthorized)
}

// awaitRetained waits until just the disk keys of these Secrets are retained, and gives what holds each.
func awaitRetained(e *e2e.Env, names ...string) (holders map[string]*corev1.Secret) {
	e.Helper()
	slices.Sort(names)
	e.Await(func() error {
		holders = map[string]*corev1.Secret{}
		for _, s := range e2e.List(e, &corev1.SecretList{}).Items {
			if kube.RoleOf(&s) == v1alpha1.RoleRetainedKey {
				holders[fixture.Must(keys.DepartureIn(&s)).Secret.Name] = &s
			}
		}
		have := slices.Sorted(maps.Keys(holders))
		return e2e.Unless(slices.Equal(have, names), fmt.Sprintf("%v are retained; want %v", have, names))
	})
	return holders
}

// backdate replaces a retained key with one that left the cluster so many days earlier.
func backdate(e *e2e.Env, holder *corev1.Secret, days int) {
	e.Helper()
	d := fixture.Must(keys.DepartureIn(holder))
	d.Time, d.Until = d.Time.AddDate(0, 0, -days), d.Until.AddDate(0, 0, -days)
	older := e.Secret(holder.Name + "-older")
	older.Labels, older.Data = holder.Labels, map[string][]byte{"record": fixture.Must(json.Marshal(d))}
	e.Create(older)
	e.Must(keys.Delete(e.Context(), administrator(e), holder))
}

// backUpStagedKey waits for the key that the spec asks for, marks it as a backup does, and gives its number.
func backUpStagedKey(e *e2e.Env, m *v1alpha1.Machine) v1alpha1.KeyGeneration {
	e.Helper()
	e.Until(m, "staged", func() bool { return m.Status.NextKey != nil && m.Status.NextKey.Generation == m.Spec.KeyGeneration })
	c := administrator(e)
	e.Must(fixture.Must(backup.Collect(e.Context(), c)).MarkStaged(e.Context(), c))
	return m.Spec.KeyGeneration
}

// takeUp boots the node until it has taken up the key that the spec asks for, on its disk and any further ones.
func takeUp(e *e2e.Env, n *harness.Node, m *v1alpha1.Machine, further ...string) {
	e.Helper()
	e.Await(func() error {
		err := rotateOn(e, n, further...)
		return cmp.Or(err, e2e.Unless(e2e.Get(e, m).State().ConfirmedKeyGeneration == m.Spec.KeyGeneration, "the key is not confirmed"))
	})
	e.Until(m, "rotated", func() bool { return m.Status.Key.Generation == m.Spec.KeyGeneration })
}

func readBackup(d *e2e.Desk, name string) *backup.Backup {
	return fixture.Must(fixture.Must(backup.NewReader(d.File("identity.txt"))).File(d.File(name)))
}

// placeStandby gives the runbook's brokers a free port, and returns their URL.
func placeStandby(d *e2e.Desk) string {
	port := fixture.Must(harness.FreePorts(d.Host, 1))[0]
	d.Set("STANDBY", d.Host)
	d.Set("PORT", fmt.Sprint(port))
	return "http://" + harness.Address(d.Host, port)
}

// coldStart points BrokerURL at a broker that has only that file.
func coldStart(d *e2e.Desk, file string) {
	d.BrokerURL = placeStandby(d)
	d.Set("BACKUP", file)
	d.Start("cold.log", runbook("Cold start"))
}
