package nodes

import (
	"context"
	"encoding/pem"
	"errors"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

type request = certificatesv1.CertificateSigningRequest

// approve decides the CSRs that our brokers have filed, and the serving CSRs of Nodes that pass. It leaves all others as they are.
func (r *reconciler) approve(ctx context.Context, all view) (err error) {
	var list certificatesv1.CertificateSigningRequestList
	if err := r.Peek(ctx, &list); err != nil {
		return err
	}
	warned := map[string]string{}
	for _, csr := range kube.Pointers(list.Items) {
		byBroker := csr.Spec.Username == component.User(r.Live.Namespace, component.Broker.ServiceAccount) || (r.embedded && csr.Spec.Username == r.approver)
		switch {
		case len(csr.Status.Conditions) > 0:
		case csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && byBroker:
			err = errors.Join(err, r.approveClient(ctx, all, csr))
		case csr.Spec.SignerName == certificatesv1.KubeletServingSignerName:
			err = errors.Join(err, r.approveServing(ctx, all, csr, warned))
		}
	}
	r.warned = warned
	return err
}

// approveClient links the Machine to its Node first, and so updates all.
func (r *reconciler) approveClient(ctx context.Context, all view, csr *request) error {
	asked, rest := pem.Decode(csr.Spec.Request)
	named, _ := pem.Decode(rest)
	if asked == nil || named == nil || named.Type != fleet.MachineBlock {
		return nil
	}
	name, _, invalid := membership.Subject(asked.Bytes)
	at := slices.IndexFunc(all.machines, func(m *v1alpha1.Machine) bool { return m.UID == types.UID(named.Bytes) })
	// It waits while the node does not pass: our cache may lag behind the broker's, or an image may have been withdrawn since.
	if invalid != nil || at < 0 || all.Of(all.machines[at]).State != v1alpha1.NodePassing {
		return nil //nolint:nilerr // no broker files such a one
	}
	m := all.machines[at]
	claim := membership.Claim{Machine: m, Node: name, Holder: all.Holders[name]}
	if m.State().Node == "" {
		err := r.Live.Get(ctx, client.ObjectKey{Name: name}, &corev1.Node{})
		if claim.Exists = err == nil; client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if refused := claim.Refuse(); refused != nil {
		return r.decide(ctx, csr, certificatesv1.CertificateDenied, refused.Reason, refused.Message)
	} else if state := m.State(); state.Node == "" {
		linked := m.DeepCopy()
		state.Node = name
		linked.SetState(state)
		if err := r.Live.Change(ctx, m, linked); err != nil {
			return err
		}
		all.machines[at], all.Holders[name] = linked, linked
		if err := r.AwaitCached(ctx, linked); err != nil {
			return err
		}
	}
	return r.decide(ctx, csr, certificatesv1.CertificateApproved, v1alpha1.ReasonAttested, m.Name+" has attested, and is this Node.")
}

func (r *reconciler) approveServing(ctx context.Context, all view, csr *request, warned map[string]string) error {
	asked, _ := pem.Decode(csr.Spec.Request)
	if asked == nil {
		return nil
	}
	name, parsed, invalid := membership.Subject(asked.Bytes)
	m := all.Holders[name]
	if invalid != nil || csr.Spec.Username != kbs.NodeUserPrefix+name || all.Of(m).State != v1alpha1.NodePassing {
		return nil //nolint:nilerr // it is not ours to decide
	}
	var others []string
	for _, node := range all.nodes {
		for _, address := range node.Status.Addresses {
			if node.Name != name {
				others = append(others, address.Address)
			}
		}
	}
	objection := membership.RefuseServing(name, parsed, all.Spec, others)
	if objection == nil {
		return r.decide(ctx, csr, certificatesv1.CertificateApproved, v1alpha1.ReasonAttested, m.Name+" is this Node, and these names are its own.")
	} else if warned[csr.Name] = objection.Error(); r.warned[csr.Name] == objection.Error() {
		return nil
	}
	return r.Live.Warn(ctx, m, v1alpha1.ReasonServingWaits, "The CSR "+csr.Name+" is not approved: "+objection.Error()+".")
}

func (r *reconciler) decide(ctx context.Context, csr *request, verdict certificatesv1.RequestConditionType, reason v1alpha1.Reason, message string) error {
	csr = csr.DeepCopy()
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: verdict, Status: corev1.ConditionTrue, Reason: string(reason), Message: message}}
	err := r.Live.SubResource("approval").Update(ctx, csr)
	if err == nil {
		log.FromContext(ctx).Info("decided a CSR", "csr", csr.Name, "verdict", verdict, "detail", message)
	}
	return err
}
