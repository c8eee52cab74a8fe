package upstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/report"
)

// Preflight is the output of tec preflight.
type Preflight struct {
	// Ready counts the Machines whose nodes keep their keys with no help.
	Ready    int              `json:"ready"`
	Findings []report.Finding `json:"findings"`
}

func (p *Preflight) add(name, reason, format string, args ...any) {
	p.Findings = append(p.Findings, report.Finding{Name: name, Outcome: report.Outcome{Reason: reason, Message: fmt.Sprintf(format, args...)}})
}

// RunPreflight lists what a takeover would leave out, and changes nothing.
func RunPreflight(ctx context.Context, c *kube.Client) (*Preflight, error) {
	if _, err := fleet.FindCluster(ctx, c); err != nil {
		return nil, err
	}
	var pcrs corev1.ConfigMap
	all, err := fleet.Read(ctx, c.ListHere)
	secrets, secretsErr := keys.List(ctx, c.ListHere)
	if err := cmp.Or(err, secretsErr, client.IgnoreNotFound(c.Get(ctx, c.Key(ImagePCRsName), &pcrs))); err != nil {
		return nil, err
	}
	p, inherited := &Preflight{Findings: []report.Finding{}}, Inherited(&pcrs)
	p.checkMachines(all.Machines, p.checkKeys(all), secrets)
	for _, img := range all.Images {
		if measured, _ := inherited.Of(img); measured == nil && !img.Approves() {
			p.add(img.Name, "NotMeasured", "It has no usable entry in %s, so it is approved only once its registry has been read.", ImagePCRsName)
		}
	}
	return p, nil
}

// candidates are the different keys that name one Machine, and an AttestationKey for each.
type candidates struct {
	keys  []v1alpha1.Fingerprint
	names []string
}

func (p *Preflight) checkKeys(all fleet.Objects) map[string]candidates {
	byID, chosen := map[string]candidates{}, map[string]v1alpha1.Fingerprint{}
	for _, m := range all.Machines {
		byID[m.Spec.ID], chosen[m.Spec.ID] = candidates{}, m.Spec.AttestationKeyFingerprint
	}
	for _, ak := range all.AttestationKeys {
		key, err := evidence.AKOf(ak)
		id := ak.Spec.MachineID()
		switch c, named := byID[id]; {
		case err != nil:
			p.add(ak.Name, "InvalidKey", "It cannot be used: %v.", err)
		case !named:
			p.add(ak.Name, "NoMachine", "It names no Machine that exists. If a node has it, run: tec approve --key %s --machine MACHINE", ak.Name)
		case ak.LeftByUpstream() && chosen[id] != key.Fingerprint():
			p.add(ak.Name, "NotApproved", "Upstream's operator has not approved it, and anyone may have sent it. If it is the node's, run: tec approve --key %s", ak.Name)
		case !slices.Contains(c.keys, key.Fingerprint()):
			byID[id] = candidates{append(c.keys, key.Fingerprint()), append(c.names, ak.Name)}
		}
	}
	return byID
}

func (p *Preflight) checkMachines(machines []*v1alpha1.Machine, byID map[string]candidates, secrets keys.Secrets) {
	for _, m := range machines {
		c := byID[m.Spec.ID]
		switch chosen := slices.ContainsFunc(c.keys, m.Chose); {
		case secrets.Current(m).Checksum() == "":
			p.add(m.Name, "NoDiskKey", "The Secret %s is missing, or holds no disk key. Restore it first.", m.KeySecret())
		case len(c.keys) == 0:
			p.add(m.Name, "NoAttestationKey", "No AttestationKey names it: it is unused, or on Azure, or its key has no id. "+
				"If it has a key, run: tec approve --key NAME --machine %s", m.Name)
		case len(c.keys) > 1 && !chosen:
			p.add(m.Name, "SeveralKeys", "%s all name it, and only one can be bound. Choose with: tec approve --key NAME", strings.Join(c.names, ", "))
		default:
			p.Ready++
		}
	}
}
