package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
)

// ApproveJoin gives an administrator's word that a Machine may be a Node. node, unless empty, is that Node's name,
// which may be in use: that is how a running Node is adopted.
func ApproveJoin(ctx context.Context, c *kube.Client, machine, node string) (*Change, error) {
	m, err := fleet.FindMachine(ctx, c, machine)
	if err != nil {
		return nil, err
	} else if m.Holder() == "" {
		return nil, fmt.Errorf("%s has no attestation key yet, so there is no TPM to vouch for", m.Name)
	}
	as := "a Node under a name of its choice"
	if node != "" {
		var all v1alpha1.MachineList
		if node = fleet.ObjectName(node); len(validation.IsDNS1123Subdomain(node)) > 0 {
			return nil, fmt.Errorf("%q cannot name a Node", node)
		} else if err := c.ListHere(ctx, &all); err != nil {
			return nil, err
		} else if refused := (membership.Claim{Machine: m, Node: node, Holder: membership.Holders(kube.Pointers(all.Items))[node]}).Refuse(); refused != nil {
			return nil, errors.New(refused.Message)
		}
	}
	if node = cmp.Or(node, m.State().Node); node != "" {
		as = "the Node " + node
	}
	bound := cmp.Or(m.Status.Binding, &v1alpha1.Binding{})
	return &Change{
		Details: []string{fmt.Sprintf("Its attestation key is %s, and its endorsement key %s.", m.Holder(), cmp.Or(bound.EK, "is not proven")),
			`Compare that with what "tec-agent ek" prints on the node. A key that is in no TPM can claim any boot, and any hostname.`},
		Question: fmt.Sprintf("Let %s be %s, and read the Secrets of its pods?", m.Title(), as),
		Result:   fmt.Sprintf("%s may be %s.", m.Name, as),
		Apply: editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			s.MayJoin, s.Node = m.Holder(), cmp.Or(node, s.Node)
		}),
	}, nil
}

// ResetNode frees a Machine's name in the cluster, and withdraws an administrator's word for it.
func ResetNode(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("Unlink %s from its Node, which then does not pass?", m.Title()),
		Result:   fmt.Sprintf("%s is no Node.", m.Name),
		Apply:    editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) { s.MayJoin, s.Node = "", "" }),
	}
}

// ResetCount lets a TPM that was put back from a snapshot attest again.
func ResetCount(c *kube.Client, m *v1alpha1.Machine) *Change {
	after := m.DeepCopy()
	if after.Status.Heartbeat != nil {
		after.Status.Heartbeat.Key = ""
	}
	return &Change{
		Question: fmt.Sprintf("Accept any count of resets from the TPM of %s? If it has been copied, both then pass in turn.", m.Title()),
		Result:   fmt.Sprintf("%s is held to the count in its next heartbeat.", m.Name),
		Apply:    func(ctx context.Context) error { return c.Status().Patch(ctx, after, client.MergeFrom(m)) },
	}
}
