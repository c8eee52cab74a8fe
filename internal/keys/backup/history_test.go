package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	brokerindex "github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// history is a directory of automatic backups.
type history struct {
	t   *testing.T
	dir string
	now time.Time
}

// etcd is a cluster's state, with the last backup that it knows of. To go on from an earlier one is a rollback.
type etcd struct {
	*history
	state *Backup
	last  string
}

func newHistory(t *testing.T) etcd {
	return etcd{history: &history{t, t.TempDir(), time.Now()}, state: scene()}
}

// then changes the cluster, and backs it up.
func (e etcd) then(changes ...change) etcd {
	e.now = e.now.Add(time.Minute)
	e.state = e.state.after(changes...)
	e.state.Time = e.now
	e.last = fixture.Must(e.state.Publish(e.t.Context(), fixture.Must(store.Open(e.dir, store.Access{})), e.last))
	return e
}

func (h *history) put(name string, content []byte) {
	fixture.Check(os.WriteFile(filepath.Join(h.dir, name), content, 0o600))
}

// serving names the Secret of each current key that a broker would release from b.
func serving(b *Backup) string {
	snapshot, names := brokerindex.NewSnapshot(func() error { return nil }), sets.New[string]()
	objects := b.Objects
	objects.Cluster = &kube.Cluster{} // Find leaves none
	fixture.Check(snapshot.Load(objects))
	for _, m := range b.Machines {
		gathered := snapshot.Gather(release.Input{ID: m.Spec.ID, Generation: m.CurrentGeneration()}, "").Machines[0]
		if release.ForTrustee(gathered, nil, true) == "" {
			names.Insert(m.KeySecret())
		}
	}
	return strings.Join(sets.List(names), " ")
}

func TestLatestHasEachForgottenNodeAndNoDeletedOne(t *testing.T) {
	for name, c := range map[string]struct {
		// story starts with the nodes a and b.
		story func(start etcd)
		want  string
		warns bool
	}{
		"an enrolment":             {func(e etcd) { e.then(enrol("c")) }, "a b c", false},
		"a deletion":               {func(e etcd) { e.then(remove("a")) }, "b", false},
		"a deletion long ago":      {func(e etcd) { e.then(remove("a")).then(loseSecret("retained-a")) }, "b", false},
		"a deleted Secret":         {func(e etcd) { e.then(removeKey("a")) }, "a b", false},
		"a revocation":             {func(e etcd) { e.then(unregister("a")) }, "b", false},
		"a rotation":               {func(e etcd) { e.then(stage("a", 7)).then(confirm("a")) }, "a.key-7 b", false},
		"a clock that is put back": {func(e etcd) { e.now = e.now.Add(-time.Hour); e.then(remove("a")) }, "b", false},

		"a rollback":             {func(e etcd) { e.then(enrol("c")); e.then(enrol("d")).then() }, "a b c d", true},
		"two rollbacks":          {func(e etcd) { e.then(enrol("c")); e.then(enrol("d")); e.then() }, "a b c d", true},
		"a new cluster object":   {func(e etcd) { etcd{e.history, scene(), ""}.then(enrol("c")) }, "a b c", true},
		"another namespace":      {func(e etcd) { etcd{e.history, scene(), ""}.then(enrol("c"), func(b *Backup) { b.Namespace = "other" }) }, "c", false},
		"deleted before it":      {func(e etcd) { e.then(enrol("c")).then(remove("c")); e.then() }, "a b", false},
		"deleted after it":       {func(e etcd) { e.then(enrol("c")); e.then(remove("a")) }, "b c", true},
		"erased after it":        {func(e etcd) { e.then(enrol("c")); e.then(erase("a")) }, "b c", true},
		"revoked after it":       {func(e etcd) { e.then(enrol("c")); e.then(unregister("a")) }, "b c", true},
		"a stranger, forgotten":  {func(e etcd) { e.then(ignite("c")); e.then() }, "a b", false},
		"a rollback long ago":    {func(e etcd) { e.then(enrol("c")); e.now = e.now.AddDate(0, 0, v1alpha1.DefaultRetentionDays); e.then() }, "a b", false},
		"a rotation, forgotten":  {func(e etcd) { e.then(stage("a", 7), confirm("a")); e.then() }, "a.key-7 b", true},
		"a binding, forgotten":   {func(e etcd) { e = e.then(ignite("c")); e.then(bind("c", "c"), unlock("c")); e.then() }, "a b c", false},
		"a release, forgotten":   {func(e etcd) { e = e.then(ignite("c"), bind("c", "c")); e.then(unlock("c")); e.then() }, "a b c", false},
		"that, and then expired": {func(e etcd) { e = e.then(ignite("c"), bind("c", "c")); e.then(unlock("c")); e.then(expire("c")) }, "a b c", true},
		"that, and its rotation": {func(e etcd) {
			e = e.then(ignite("c"), bind("c", "c"))
			e.then(unlock("c"), stage("c", 7), confirm("c"))
			e.then()
		}, "a b c.key-7", true},

		"the fleet, deleted at once":   {func(e etcd) { e.then(remove("a", "b")).then(ignite("c")) }, "a b", true},
		"the fleet, gone with no note": {func(e etcd) { e.then(remove("a")).then(vanish("b")) }, "b", true},
		"the fleet, one by one":        {func(e etcd) { e.then(remove("a")).then(remove("b")) }, "", false},
		"the fleet, with one erased":   {func(e etcd) { e.then(enrol("c")).then(remove("a", "b"), erase("c")) }, "a b", true},
		"the fleet, erased at once":    {func(e etcd) { e.then(erase("a", "b")) }, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			start, r, warned := newHistory(t).then(enrol("a", "b")), reader(), false
			c.story(start)
			r.Warn = func(string) { warned = true }
			if got := serving(fixture.Must(r.Latest(t.Context(), start.dir))); got != c.want || warned != c.warns {
				t.Errorf("it serves %q, and warned is %v; want %q", got, warned, c.want)
			}
		})
	}
}

func TestANewClusterObjectThatLacksTheFleetDoesNotSetItsPolicy(t *testing.T) {
	old := newHistory(t).then(enrol("a", "b"), func(b *Backup) { b.Cluster.UID, b.Cluster.Spec.BootPolicy.RequireEventLog = "old", new(true) })
	etcd{old.history, scene(), ""}.then(enrol("c"))
	if b := fixture.Must(reader().Latest(t.Context(), old.dir)); serving(b) != "a b c" || !b.Cluster.Spec.BootPolicy.OfEveryMachine().EventLog {
		t.Fatalf("it serves %q, under %+v", serving(b), b.Cluster.Spec.BootPolicy)
	}
}

func TestAnObjectThatCannotBeTrustedIsPassedOverWithAWarning(t *testing.T) {
	const later = "29990101T000000.000Z-3.age"
	for want, content := range map[string]func(old etcd) []byte{
		"is not a backup":     func(etcd) []byte { return []byte("junk") },
		"truncated":           func(old etcd) []byte { return old.state.sealed()[:1000] },
		"holds the backup of": func(old etcd) []byte { return old.state.sealed() },
		"which you have not named": func(old etcd) []byte {
			return old.state.after(newSigner, func(b *Backup) { b.Time = timeOf(later) }).sealed()
		},
	} {
		old, r, warnings := newHistory(t).then(newSigner, enrol("a", "b")), reader(), ""
		r.Signers, r.Warn = []v1alpha1.Signer{old.state.signer()}, func(message string) { warnings += message }
		old.then(remove("a"))
		old.put(later, content(old))
		old.put("notes.txt", nil)
		if got := serving(fixture.Must(r.Latest(t.Context(), "file://"+old.dir))); got != "b" || !strings.Contains(warnings, want) || !strings.Contains(warnings, "1 object") {
			t.Errorf("%s: it serves %q, and warns %q", want, got, warnings)
		}
	}
}

func TestAStoreWithNothingUsableIsAnErrorThatSaysWhy(t *testing.T) {
	h := newHistory(t)
	for _, c := range []struct{ name, want string }{{"notes.txt", "holds no backup"}, {"20260101T000000.000Z-1.age", "is not a backup"}} {
		h.put(c.name, []byte("junk"))
		if _, err := reader().Latest(t.Context(), h.dir); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: %v", c.name, err)
		}
	}
}

func TestFindGoesBackAsFarAsItMust(t *testing.T) {
	e := newHistory(t).then(enrol("a", "b", "c", "d")).then(remove("a")).then(loseSecret("retained-a"), remove("b"), loseSecret("c"))
	e.then(stage("d", 7), confirm("d"))
	e.then()
	for machine, want := range map[string]string{"a": "a", "b": "b", "c": "c", "d": "d.key-7"} {
		if b := fixture.Must(reader().Find(t.Context(), e.dir, machine)); serving(b) != want || len(b.Machines) != 1 {
			t.Errorf("%s: it serves %q, of %d Machines", machine, serving(b), len(b.Machines))
		}
	}
	if _, err := reader().Find(t.Context(), e.dir, "other"); err == nil || !strings.Contains(err.Error(), `the Machine "other"`) {
		t.Error(err)
	}
}

func TestAMassDeletionIsAllOfSeveralOrOverTenAndAFifth(t *testing.T) {
	nodes := func(from, to int) sets.Set[string] {
		names := sets.New[string]()
		for i := from; i < to; i++ {
			names.Insert(fmt.Sprint(i))
		}
		return names
	}
	for _, c := range []struct {
		had, lost int
		mass      bool
	}{{0, 0, false}, {1, 1, false}, {2, 1, false}, {2, 2, true}, {11, 10, false}, {12, 11, true}, {100, 20, false}, {100, 21, true}} {
		// New nodes do not make up for lost ones.
		if IsMassDeletion(nodes(0, c.had), nodes(c.lost, c.had+c.lost)) != c.mass {
			t.Errorf("want %+v", c)
		}
	}
}
