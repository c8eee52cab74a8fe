// Package membership decides which Machine may be which Node, and what a Node's labels and taints are. It does
// no I/O. Package release has judged the boot. Nothing here is granted on a word that a kubelet can write.
package membership

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

func deny(reason v1alpha1.Reason, format string, args ...any) *release.Refusal {
	return &release.Refusal{Kind: kbs.PolicyDeny, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Vouchers say whose TPMs are known to be real. A join token and a maker's CA are not among them: with a
// stolen token and a key in software, anyone can claim any boot.
type Vouchers struct {
	eks      binding.List
	projects []string
}

// VouchersOf prepares them.
func VouchersOf(e v1alpha1.Enrollment) Vouchers {
	return Vouchers{binding.ListOf(e.AllowedEKs), e.Google.Projects}
}

// Refuse says why the Machine may not be a Node, or is nil.
func (v Vouchers) Refuse(m *v1alpha1.Machine) *release.Refusal {
	b := m.Status.Binding
	if word := m.State().MayJoin; (word != "" && word == m.Holder()) || (b != nil && (v.eks[b.EK] || slices.Contains(v.projects, b.Instance.Project) || slices.Contains(v.projects, b.Instance.ProjectNumber))) {
		return nil
	}
	return deny(v1alpha1.ReasonNotVouched, "Nobody vouches that the TPM of %s is real. List its endorsement key in spec.enrollment.allowedEKs, or run: tec approve --join %[1]s", m.Name)
}

// Subject reads a kubelet's request, which is DER, and gives the Node that it names.
func Subject(der []byte) (node string, _ *x509.CertificateRequest, _ error) {
	csr, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return "", nil, fmt.Errorf("the CSR is not valid: %w", err)
	}
	node, ok := strings.CutPrefix(csr.Subject.CommonName, kbs.NodeUserPrefix)
	if !ok || len(csr.Subject.Names) != 2 || !slices.Equal(csr.Subject.Organization, []string{kbs.NodesGroup}) || len(csr.EmailAddresses)+len(csr.URIs) > 0 {
		return "", nil, errors.New("the CSR's subject is not a kubelet's")
	} else if len(validation.IsDNS1123Subdomain(node)) > 0 {
		return "", nil, fmt.Errorf("%.80q cannot name a Node", node)
	}
	return node, csr, nil
}

// Claim is a Machine's request to be a Node.
type Claim struct {
	Machine *v1alpha1.Machine
	Node    string
	// Holder is the Machine that has that name, or nil.
	Holder *v1alpha1.Machine
	// Exists is true if there is such a Node.
	Exists bool
}

// Refuse says why the claim fails, or is nil. A Machine may always come back under its own name.
func (c Claim) Refuse() *release.Refusal {
	switch own := c.Machine.State().Node; {
	case own != "" && own != c.Node:
		return deny(v1alpha1.ReasonNameRefused, "%s is the Node %s, and cannot be %s. To rename it, run: tec reset --node %[1]s", c.Machine.Name, own, c.Node)
	case c.Holder != nil && c.Holder.UID != c.Machine.UID:
		return deny(v1alpha1.ReasonNameRefused, "The Node %s is another Machine's. Give this node a name of its own, or delete that Machine and that Node.", c.Node)
	case own == "" && c.Exists:
		return deny(v1alpha1.ReasonNameRefused, "There is a Node %s already. If it is this node, run: tec approve --join %s --node %[1]s", c.Node, c.Machine.Name)
	}
	return nil
}

// Holders gives the Machine of each Node. Should two have one name, as after a restore, it is the older's.
func Holders(machines []*v1alpha1.Machine) map[string]*v1alpha1.Machine {
	holders := map[string]*v1alpha1.Machine{}
	for _, m := range machines {
		if node := m.State().Node; node != "" && m.DeletionTimestamp == nil && (holders[node] == nil || v1alpha1.Older(m, holders[node]) < 0) {
			holders[node] = m
		}
	}
	return holders
}

// RefuseServing says why a Node may not serve under the names in its request, or is nil. Clients trust the
// cluster's CA for the API server too, so no name or address of that may pass. others are the other Nodes'
// addresses, which are their own claims, and so only ever refuse.
func RefuseServing(node string, csr *x509.CertificateRequest, spec v1alpha1.Nodes, others []string) error {
	api, err := url.Parse(spec.APIServer)
	if err != nil {
		return err
	}
	for _, name := range csr.DNSNames {
		if name != node {
			return fmt.Errorf("%.80q is not this Node's name", name)
		} else if host, domain, _ := strings.Cut(name, "."); domain != "" && !slices.Contains(spec.Domains, domain) {
			return fmt.Errorf("%s is not in spec.nodes.domains", domain)
		} else if host == "kubernetes" || host == "localhost" || strings.EqualFold(name, api.Hostname()) || slices.Contains(others, name) {
			return fmt.Errorf("%s may name the API server or another Node", name)
		}
	}
	for _, ip := range csr.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		address = address.Unmap()
		if !slices.ContainsFunc(spec.AddressRanges, func(typed string) bool {
			network, err := netip.ParsePrefix(typed)
			return err == nil && network.Contains(address)
		}) {
			return fmt.Errorf("%s is not in spec.nodes.addressRanges", address)
		} else if slices.ContainsFunc(append(others, api.Hostname()), func(other string) bool {
			taken, err := netip.ParseAddr(other)
			return err == nil && taken.Unmap() == address
		}) {
			return fmt.Errorf("%s is the API server's, or another Node's", address)
		}
	}
	return nil
}
