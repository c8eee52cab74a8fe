package fleet

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// BrokersLease is renewed by every broker that is ready. Its acquireTime is the end of the last break.
// Each other Lease with RoleHeartbeat has a Machine's name, and the time of its last heartbeat.
const BrokersLease = "tec-brokers"

// MachineBlock is the PEM block that a broker puts after a node's CSR. It holds the UID of the Machine that attested.
const MachineBlock = "TEC MACHINE"

// BrokersRenew is how often a broker renews BrokersLease.
func BrokersRenew(spec v1alpha1.Nodes) time.Duration { return max(spec.Heartbeat()/10, time.Second) }

// BrokersSince is since when some broker has been up, or zero if none is.
func BrokersSince(lease *coordinationv1.Lease, spec v1alpha1.Nodes, now time.Time) time.Time {
	if s := lease.Spec; s.AcquireTime != nil && s.RenewTime != nil && now.Sub(s.RenewTime.Time) < 3*BrokersRenew(spec) {
		return s.AcquireTime.Time
	}
	return time.Time{}
}

// NodeFacts gathers what the Nodes' standing rests on, for the operator and for tec alike.
func NodeFacts(ctx context.Context, list kube.Lister, c *kube.Cluster, rules *release.Rules, machines []*v1alpha1.Machine) (membership.Facts, error) {
	f := membership.Facts{
		Spec: c.Spec.Nodes, Rules: rules, Vouchers: membership.VouchersOf(c.Spec.Enrollment),
		Holders: membership.Holders(machines), Heard: map[string]time.Time{}, Now: time.Now(),
	}
	var leases coordinationv1.LeaseList
	err := list(ctx, &leases)
	for _, lease := range kube.Pointers(leases.Items) {
		if lease.Name == BrokersLease {
			f.BrokersSince = BrokersSince(lease, f.Spec, f.Now)
		} else if lease.Spec.RenewTime != nil {
			f.Heard[lease.Name] = lease.Spec.RenewTime.Time
		}
	}
	return f, err
}
