package recovery_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// awaitNewest waits until ok is true of the newest backup, and that is on record.
func (s *site) awaitNewest(what string, ok func(*backup.Backup) bool) {
	s.Helper()
	s.Await(func() error {
		last := e2e.Get(s.Env, s.Cluster).Status.LastBackup
		if last == nil {
			return errors.New("there is no backup")
		}
		b, err := s.reader.Latest(s.Context(), s.url+"/"+last.Name)
		return errors.Join(err, e2e.Unless(err != nil || ok(b), "the backup lacks "+what))
	})
}

func TestImageOrPolicyGivesANewObjectAndIdlenessNone(t *testing.T) {
	s := newSite(t)
	nodes := s.addNodes(3)
	s.revoke(nodes[0])
	s.AwaitGone(s.Machine(nodes[0].ID), s.Secret(nodes[0].ID))
	s.useBucket()
	s.awaitStored()
	first := s.objects()

	update := fixture.MadeUpBoot("a", "update")
	s.Approve("update", e2e.Labelled(update))
	s.awaitNewest("the image", func(b *backup.Backup) bool { return len(b.Images) == 2 && b.Images[1].Approves() })
	s.disks[nodes[1].Booted(update)] = s.disks[nodes[1]]
	for _, strict := range []bool{true, false} {
		s.SetSpec(`"bootPolicy":{"requireEventLog":%t}`, strict)
		s.awaitNewest("the policy", func(b *backup.Backup) bool { return b.Cluster.Spec.BootPolicy.OfEveryMachine().EventLog == strict })
	}

	// Neither a reboot, a stranger's request nor a restart changes what a cold start needs.
	before := s.objects()
	s.awaitServing(s.BrokerURL)
	s.Ignite()
	s.Operator.Stop()
	started := s.Logs.Count("Starting workers")
	s.StartOperator()
	s.AwaitControllers(started)
	time.Sleep(7 * time.Second) // well past the quiet that a backup waits for
	after := s.objects()
	if !maps.Equal(before, after) {
		t.Errorf("an idle operator changed the bucket from %v to %v", before, after)
	}

	bucket := fixture.Must(store.Open(s.url, s.reader.Access))
	defer bucket.Close()
	for name, was := range first {
		s.Contains(e2e.ErrorText(bucket.Create(s.Context(), path.Base(name), []byte("another"))), "412")
		if s.objects()[name] != was {
			t.Errorf("%s was overwritten or deleted", name)
		}
	}
	broker, _ := s.startBroker("cold.log", "-i identity.txt --snapshot "+s.url)
	s.awaitServing(broker)
}

// openGateway passes requests to a port on to the S3 server.
func (s *site) openGateway(port int32) (closeIt func()) {
	gateway := &httptest.Server{
		Listener: fixture.Must(server.Listen(s.Context(), s.Host, port)),
		Config:   &http.Server{Handler: httputil.NewSingleHostReverseProxy(fixture.Must(url.Parse(s3.Endpoint))), ReadHeaderTimeout: time.Minute},
	}
	gateway.Start()
	s.Cleanup(gateway.Close)
	return gateway.Close
}

func TestFailingStoreIsAConditionAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		// cause returns what mends it. gateway is the port of the endpoint.
		cause func(s *site, gateway int32, closeGateway func()) (mend func())
		words []string
	}{
		"full": {func(s *site, _ int32, _ func()) func() {
			s.Must(s3.Fill(s.Context(), s.Namespace))
			return func() { s.Must(s3.MakeRoom(s.Context(), s.Namespace)) }
		}, []string{"500 InternalError", "We encountered an internal error"}}, // which is all that SeaweedFS says of a quota
		"unreachable": {func(s *site, gateway int32, closeGateway func()) func() {
			closeGateway()
			return func() { s.openGateway(gateway) }
		}, []string{"connection refused"}},
		"wrong password": {func(s *site, _ int32, _ func()) func() {
			set := func(password string) {
				s.Patch(s.Secret(credentialsSecret), fmt.Sprintf(`{"stringData":{"AWS_SECRET_ACCESS_KEY":%q}}`, password))
			}
			set("mistyped")
			return func() { set(s3.SecretKey) }
		}, []string{"403 SignatureDoesNotMatch", "does not match the signature"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteAt(e2e.NewEnv(t))
			metricsAddr, gateway := harness.Address(s.Host, s.freePort()), s.freePort()
			s.StartOperator(func(o *controller.Options) { o.MetricsAddr = metricsAddr })
			s.install()
			awaitMetrics := func(failing int, last time.Time) {
				t.Helper()
				s.Await(func() error {
					body, err := harness.Get(s.Context(), "http://"+metricsAddr+"/metrics")
					missing := e2e.Missing(string(body), fmt.Sprintf("tec_backup_failing{namespace=%q} %d\n", s.Namespace, failing),
						fmt.Sprintf("tec_backup_last_success_timestamp_seconds{namespace=%q} %g\n", s.Namespace, float64(last.Unix())))
					return errors.Join(err, e2e.Unless(missing == "", "the metrics lack "+missing))
				})
			}
			early := s.addNodes(2)
			spec, credentials := s.makeBucket()
			spec.Endpoint = v1alpha1.ServerURL("http://" + harness.Address(s.Host, gateway))
			closeGateway := s.openGateway(gateway)
			s.Create(credentials)
			s.setRecovery(spec)
			s.AwaitReason(s.Cluster, v1alpha1.BackedUp, v1alpha1.ReasonBackupStored)
			good := s.Cluster.Status.LastBackup.Time.Time
			awaitMetrics(0, good)

			mend := fault.cause(s, gateway, closeGateway)
			s.addNode()
			s.revoke(early[0])
			s.AwaitReason(s.Cluster, v1alpha1.BackedUp, v1alpha1.ReasonBackupFailed, append(fault.words, s.url)...)
			awaitMetrics(1, good)
			s.awaitServing(s.BrokerURL)

			mend()
			s.AwaitReason(s.Cluster, v1alpha1.BackedUp, v1alpha1.ReasonBackupStored)
			awaitMetrics(0, s.Cluster.Status.LastBackup.Time.Time)
			broker, _ := s.startBroker("cold.log", "-i identity.txt --snapshot "+s.url)
			s.awaitServing(broker)
			if s.Logs.Count(s3.SecretKey)+s.Logs.Count("mistyped") > 0 {
				t.Error("a password is in the log")
			}
		})
	}
}
