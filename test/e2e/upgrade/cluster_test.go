package upgrade_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/controller/machine"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

// cluster is a namespace for the fixtures' fleet, and what is expected of that by now.
type cluster struct {
	e2e.Cloud
	// states are by node, and empty for the others.
	states map[string]v1alpha1.MachineState
	// retired is set once an operator has finished the rotation of the node "confirmed".
	retired bool
	// restored is set if the fleet is from a backup, after which any Machine may have had its key.
	restored bool
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Cloud: e2e.Cloud{Env: e2e.NewEnv(t), Vendor: azuretest.NewVendor(t)}}
	c.Cluster = &kube.Cluster{ObjectMeta: c.Meta("trusted-execution-cluster")}
	// These are spelled out, so that the code under test has no part in them.
	c.states = map[string]v1alpha1.MachineState{
		"logged":    {EventLogSince: timeOf("2026-12-30T00:18:44Z")},
		"confirmed": {ConfirmedKeyGeneration: 1},
		"rotated":   {ConfirmedKeyGeneration: 1},
		"rebound":   {KeyChosenBy: v1alpha1.KeyChoice{Fingerprint: v1alpha1.Fingerprint(nodes()["rebound"].tpm("new").Fingerprint()), User: "admin"}},
		"vtpm":      {VTPM: vtpmOf("vtpm")},
		"shutout":   {VTPM: "none"},
		"window":    {VTPMOpenUntil: timeOf(openWindow)},
	}
	return c
}

func vtpmOf(name string) v1alpha1.VTPMKey {
	return v1alpha1.VTPMKey(nodes()[name].tpm("vtpm").Fingerprint())
}

func (c *cluster) machineOf(name string) *v1alpha1.Machine { return c.Machine(nodes()[name].ID) }

// startOperator returns once the operator has finished the rotation of the node "confirmed".
func (c *cluster) startOperator() {
	c.Helper()
	c.StartOperator(func(o *controller.Options) {
		// In this mode it contacts no registry. The fixtures name one that is long gone.
		o.Measure, o.PendingTTL = approvedimage.InJob, machine.DefaultPendingTTL
	})
	m := c.machineOf("confirmed")
	c.Until(m, "rotated", func() bool { return m.CurrentGeneration() == 1 && m.Status.NextKey == nil })
	c.Await(func() error { return c.Read(c.Secret("tec-session-key")) })
	c.retired = true
}

func (c *cluster) awaitUpToDate(reason v1alpha1.Reason, words ...string) {
	c.Helper()
	c.Until(c.Cluster, string(reason), func() bool {
		found := kube.FindCondition(c.Cluster.Status.Conditions, v1alpha1.UpToDate)
		return found != nil && found.Reason == string(reason) && e2e.Missing(found.Message, words...) == "" &&
			(found.Status == "True") == (reason == v1alpha1.ReasonUpToDate)
	})
}

type migrant interface {
	client.Object
	Migrated() bool
}

// migrants are the Machines and the AttestationKeys, by name.
func (c *cluster) migrants() map[string]migrant {
	all := map[string]migrant{}
	for _, m := range e2e.List(c.Env, &v1alpha1.MachineList{}).Items {
		all[m.Name] = &m
	}
	for _, ak := range e2e.List(c.Env, &v1alpha1.AttestationKeyList{}).Items {
		all[ak.Name] = &ak
	}
	return all
}

// stateAnnotations are those of format 1 that decide a verdict or a deletion.
func (c *cluster) stateAnnotations() map[string]string {
	found := map[string]string{}
	for name, obj := range c.migrants() {
		for _, key := range []string{"vtpm", "vtpm-open-until", "event-log-since", "key-confirmed", "key-chosen-by", "claim"} {
			if value, set := obj.GetAnnotations()[v1alpha1.Group+"/"+key]; set {
				found[name+" "+key] = value
			}
		}
	}
	return found
}

// checkNotMigrated checks that the operator has left all that an old pod reads.
func (c *cluster) checkNotMigrated(annotations map[string]string) {
	c.Helper()
	if now := c.stateAnnotations(); len(now) == 0 || !maps.Equal(now, annotations) {
		c.Fatalf("the annotations are %v, and were %v", now, annotations)
	}
	// A field would hide what an old pod goes on to write in an annotation.
	for name, obj := range c.migrants() {
		if obj.Migrated() {
			c.Fatalf("%s has been migrated", name)
		}
	}
}

// migrated says how the objects differ from the expected typed state, with no annotation left.
func (c *cluster) migrated() error {
	var errs []error
	if left := c.stateAnnotations(); len(left) > 0 {
		errs = append(errs, fmt.Errorf("annotations are left: %v", left))
	}
	claims := map[string]v1alpha1.Claim{
		nodes()["early"].tpm("pin").PEM():     v1alpha1.ClaimEarly,
		nodes()["contested"].tpm("pin").PEM(): v1alpha1.ClaimContested,
		nodes()["rebound"].tpm("old").PEM():   v1alpha1.ClaimContested,
	}
	aks := e2e.List(c.Env, &v1alpha1.AttestationKeyList{}).Items
	for _, ak := range aks {
		want, waits := claims[ak.Spec.PublicKey]
		if !waits {
			want = v1alpha1.ClaimVouched
		}
		errs = append(errs, e2e.Unless(ak.Spec.Claim == want, fmt.Sprintf("%s has the claim %q, not %s", ak.Name, ak.Spec.Claim, want)))
	}
	errs = append(errs, e2e.Unless(len(aks) == 14, "an AttestationKey has come or gone"))
	stored := map[string]*v1alpha1.MachineState{}
	for _, m := range e2e.List(c.Env, &v1alpha1.MachineList{}).Items {
		stored[m.Spec.ID] = m.Spec.State
		errs = append(errs, c.canBeRetained(&m, aks))
	}
	stock := e2e.Get(c.Env, c.machineOf("stock")).Status.Binding
	errs = append(errs, e2e.Unless(stock.PublicKey == nodes()["stock"].tpm("pin").PEM(), "the stock node's binding lacks its public key"))
	for name, n := range nodes() {
		if name == "early" { // it has no Machine
			continue
		}
		got, want := stored[n.ID], c.states[name]
		if want.Scheme = v1alpha1.HTTP; got != nil {
			want.Proven = got.Proven // it follows from the last boot, and has its own test
		}
		if !equality.Semantic.DeepEqual(got, &want) {
			errs = append(errs, fmt.Errorf("%s has the state %+v, not %+v", name, got, want))
		}
	}
	return errors.Join(errs...)
}

// canBeRetained says what a Machine lacks for its keys to outlive it, and for it to come back.
func (c *cluster) canBeRetained(m *v1alpha1.Machine, aks []v1alpha1.AttestationKey) (err error) {
	for _, record := range m.KeyRecords() {
		s := c.Secret(record.Generation.Secret(m.Spec.ID))
		if c.Read(s) == nil && !slices.Contains(s.Finalizers, v1alpha1.Group+"/retain") {
			err = errors.Join(err, fmt.Errorf("the Secret %s has the finalizers %v", s.Name, s.Finalizers))
		}
	}
	for _, ak := range aks {
		bound := m.Status.Binding
		if bound != nil && ak.Name == fleet.FiledName(m.Spec.ID, bound.Fingerprint) && bound.PublicKey != ak.Spec.PublicKey {
			err = errors.Join(err, fmt.Errorf("the binding of %s lacks the public key of %s", m.Name, ak.Name))
		}
	}
	return err
}

// awaitMigration keeps checking every verdict until the migration is over, and once after that.
func (c *cluster) awaitMigration() {
	c.Helper()
	c.Await(func() error {
		err := c.migrated()
		c.checkVerdicts(keepsState)
		return err
	})
	c.awaitUpToDate(v1alpha1.ReasonUpToDate)
}

func (c *cluster) tec(args ...string) string {
	c.Helper()
	out, err := c.Tec(args...)
	if err != nil {
		c.Fatalf("tec %v: %s", args, out)
	}
	return out
}

func (c *cluster) annotate(obj client.Object, key, value string) {
	c.Helper()
	c.Patch(obj, fmt.Sprintf(`{"metadata":{"annotations":%s}}`, fixture.Must(json.Marshal(map[string]string{v1alpha1.Group + "/" + key: value}))))
}
