package broker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationac "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	// signingWait is within a node's patience with one request.
	signingWait = 8 * time.Second
	// After a burst, a node may attest once in nodePause, or ten times as often as it is asked to. Each costs the API server a write.
	nodePause, nodeBurst = 5 * time.Second, 60
)

// nodes writes what running nodes need of Kubernetes: Leases and CSRs.
type nodes struct {
	client    *kube.Client
	clusterCA string
	// limiters has a *rate.Limiter for each Machine's UID.
	limiters *lru.Cache
}

func startNodes(ctx context.Context, c *kube.Client, ix *index.Index, log *slog.Logger) (*nodes, error) {
	config := rest.CopyConfig(c.Config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	n := &nodes{client: c, clusterCA: string(config.CAData), limiters: lru.New(maxBoots)}
	go func() {
		for ctx.Err() == nil {
			spec := ix.Spec().Nodes
			if _, unready := ix.SessionKey(); spec.Mode != "" && unready == nil {
				if err := n.beUp(ctx, ix, spec); err != nil && ctx.Err() == nil && !kube.Raced(err) {
					log.Error("cannot renew the brokers' Lease, so no node is tainted", "error", err)
				}
			} else {
				spec.HeartbeatSeconds = 1
			}
			kube.Sleep(ctx, fleet.BrokersRenew(spec))
		}
	}()
	return n, nil
}

// beUp renews the Lease that tells a silent node from a broker that is down.
func (n *nodes) beUp(ctx context.Context, ix *index.Index, spec v1alpha1.Nodes) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var have coordinationv1.Lease
	if err := n.client.Get(ctx, n.client.Key(fleet.BrokersLease), &have); client.IgnoreNotFound(err) != nil {
		return err
	}
	now := time.Now()
	name, uid := ix.Owner()
	want := n.lease(fleet.BrokersLease, v1alpha1.ClusterKind, name, uid, now)
	want.Spec.WithAcquireTime(metav1.NewMicroTime(cmp.Or(fleet.BrokersSince(&have, spec, now), now)))
	return n.client.Apply(ctx, want, client.ForceOwnership)
}

func (n *nodes) lease(name, ownerKind, owner string, uid types.UID, at time.Time) *coordinationac.LeaseApplyConfiguration {
	return coordinationac.Lease(name, n.client.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleHeartbeat)).
		WithOwnerReferences(kube.ApplyRef(metav1.OwnerReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: ownerKind, Name: owner, UID: uid})).
		WithSpec(coordinationac.LeaseSpec().WithRenewTime(metav1.NewMicroTime(at)))
}

// heard renews a Machine's Lease. A patch costs both ends far less than an apply, but makes none.
func (n *nodes) heard(ctx context.Context, m *v1alpha1.Machine, at time.Time) error {
	want := n.lease(m.Name, v1alpha1.MachineKind, m.Name, m.UID, at)
	body, err := json.Marshal(want)
	if err == nil {
		err = n.client.Patch(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace}}, client.RawPatch(types.MergePatchType, body))
	}
	if apierrors.IsNotFound(err) {
		return n.client.Apply(ctx, want, client.ForceOwnership)
	}
	return err
}

func (n *nodes) allow(m *v1alpha1.Machine, spec v1alpha1.Nodes) bool {
	kept, _ := n.limiters.Get(m.UID)
	limiter, ok := kept.(*rate.Limiter)
	if !ok {
		limiter = rate.NewLimiter(0, nodeBurst)
		n.limiters.Add(m.UID, limiter)
	}
	limiter.SetLimit(rate.Every(min(nodePause, spec.Heartbeat()/10)))
	return limiter.Allow()
}

// file names the CSR by its content, so that a node which asks again finds the same one.
func (n *nodes) file(ctx context.Context, m *v1alpha1.Machine, der []byte, spec v1alpha1.Nodes) (name string, isNew bool, _ error) {
	request := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: fleet.MachineBlock, Bytes: []byte(m.UID)}))
	name = fmt.Sprintf("tec-%.16x", sha256.Sum256(request))
	err := n.client.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, ExpirationSeconds: new(spec.CertificateLifetime()),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if apierrors.IsAlreadyExists(err) {
		return name, false, nil
	}
	return name, true, err
}

func (n *nodes) awaitSigned(ctx context.Context, name string) (certificate []byte, ends time.Time, _ *refusal) {
	waitsFor := "the operator to approve it"
	for delay, deadline := 25*time.Millisecond, time.Now().Add(signingWait); time.Now().Before(deadline) && ctx.Err() == nil; delay = min(2*delay, time.Second) {
		time.Sleep(delay)
		var csr certificatesv1.CertificateSigningRequest
		if err := n.client.Get(ctx, client.ObjectKey{Name: name}, &csr); err != nil {
			continue
		} else if chain, _ := certs.ReadPEM(csr.Status.Certificate); len(chain) > 0 {
			return csr.Status.Certificate, chain[0].NotAfter, nil
		}
		for _, c := range csr.Status.Conditions {
			if waitsFor = "the cluster to sign it"; c.Type != certificatesv1.CertificateApproved {
				return nil, ends, &refusal{Kind: kbs.PolicyDeny, Reason: v1alpha1.ReasonNameRefused, Message: c.Message}
			}
		}
	}
	return nil, ends, fail(kbs.Unavailable, "the CSR "+name+" waits for "+waitsFor+"; try again")
}
