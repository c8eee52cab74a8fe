package keys_test

import (
	"cmp"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// tlsFleet has managed TLS, which its nodes trust by the CA that they enrolled with.
type tlsFleet struct {
	*e2e.Desk
	ca string
}

func newTLSFleet(t *testing.T) *tlsFleet {
	t.Helper()
	f := &tlsFleet{Desk: e2e.NewEnv(t).NewDesk(e2e.Plane)}
	f.startOperator()
	f.Install(e2e.ManagedTLS)
	f.Approve("a", e2e.Labelled(e2e.GoodBoot))
	f.ca = string(e2e.Get(f.Env, f.Secret(component.CASecret)).Data[corev1.TLSCertKey])
	return f
}

func (f *tlsFleet) startOperator() {
	f.StartOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost = e2e.Plane.Config, true, f.Host
	})
}

// with runs one request on a new connection, so that each checks the certificate.
func (f *tlsFleet) with(port int32, path string, request func(*agent.Client) error) error {
	c := fixture.Must(agent.NewClient(pin.Server{URL: "https://" + harness.Address(f.Host, port) + path, Cert: f.ca}))
	defer c.Close()
	return request(c)
}

func (f *tlsFleet) unlock(n e2e.Node) (key kbs.DiskKey, err error) {
	err = f.with(f.Cluster.Spec.TrusteeKbsPort, "", func(c *agent.Client) error {
		key, err = c.Unlock(f.Context(), n.TPM, pin.Settings{Path: kbs.ResourcePath(n.ID)})
		return err
	})
	return key, err
}

func (f *tlsFleet) ignite() (enrolment harness.Enrolment) {
	f.Await(func() error {
		return f.with(f.Cluster.Spec.RegisterServerPort, "", func(c *agent.Client) (err error) {
			enrolment, err = harness.EnrolWith(f.Context(), c.HTTP, c.URL)
			return err
		})
	})
	return enrolment
}

func (f *tlsFleet) enrol() (n enrolled) {
	n.Node = e2e.Node{ID: f.ignite().ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	f.Await(func() error {
		return f.with(f.Cluster.Spec.AttestationKeyRegisterPort, "/register-ak", func(c *agent.Client) error {
			return harness.Register(f.Context(), c, n.TPM.PEM(), n.ID)
		})
	})
	f.Await(func() (err error) { n.key, err = f.unlock(n.Node); return err })
	return n
}

func (f *tlsFleet) awaitRefusal(n enrolled) {
	f.Helper()
	f.Await(func() error { _, err := f.unlock(n.Node); return e2e.Refusal(err, http.StatusUnauthorized) })
}

func TestMassDeletionIsUndoneWithNoBackup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kinds, cascade      string
		guard, operatorDown bool
	}{
		"Machines, guarded":                                {"machines", "background", true, false},
		"Machines in the foreground":                       {"machines", "foreground", false, false},
		"Machines, no operator":                            {"machines", "background", false, true},
		"Machines in the foreground, guarded, no operator": {"machines", "foreground", true, true},
		"everything":                                       {"tec", "background", false, false},
		"everything, guarded":                              {"tec", "background", true, false},
		"everything in the foreground, no operator":        {"tec", "foreground", false, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newTLSFleet(t)
			e, everything := f.Env, c.kinds == "tec"
			n, revoked := f.enrol(), f.enrol().revoke(e)
			backdate(e, awaitRetained(e, revoked.ID)[revoked.ID], 1)
			disk, enrolment := e.RealNode(e2e.GoodBoot), f.ignite()
			e.Await(func() error { return disk.Provision(e.Context(), enrolment.RawConfig) })
			was := e2e.Get(e, e.Cluster).DeepCopy()
			if c.guard {
				applyGuard(e)
				awaitGuarded(e, e.Cluster)
			}

			if c.operatorDown {
				e.Operator.Stop()
			}
			accident := "kubectl delete " + c.kinds + " --all --wait=false --cascade=" + c.cascade
			if c.guard && everything {
				f.Fails(accident, "confirm-delete")
			} else {
				f.Shell(accident)
			}
			if c.operatorDown {
				if s := e.Secret(n.ID); c.cascade == "foreground" { // the collector gets there first
					e.Until(s, "being deleted", func() bool { return s.DeletionTimestamp != nil })
				}
				f.startOperator()
			}
			e.AwaitGone(e.Machine(n.ID), e.Machine(enrolment.ID))
			awaitRetained(e, n.ID, enrolment.ID, revoked.ID)
			if everything && !c.guard {
				e.AwaitGone(e.Cluster)
				e.Install(func(again *kube.Cluster) { again.Spec = was.Spec })
			} else if c.guard {
				e.Until(e.Cluster, "counting its keys", func() bool { return e.Cluster.Status.RetainedKeys == 3 })
				awaitGuarded(e, e.Cluster)
			}
			if everything {
				e.AwaitGone(e.Image("a", ""))
				e.Approve("a", e2e.Labelled(e2e.GoodBoot))
			}
			f.awaitRefusal(n)

			f.Shell(runbook("Undo a mass deletion"))
			e.Await(func() error {
				key, err := f.unlock(n.Node)
				return cmp.Or(err, e2e.Unless(key.Checksum() == n.key.Checksum(), "another key"))
			})
			e.Await(func() error { return disk.Unlock(e.Context(), disk.Disk) })
			f.awaitRefusal(revoked)
			if signer := e2e.Get(e, e.Cluster).Status.BackupSigner; signer == "" || signer != was.Status.BackupSigner {
				t.Fatalf("the signer is now %q", signer)
			}
		})
	}
}
