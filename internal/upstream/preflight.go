package upstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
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
	var pcrs corev1.ConfigMap
	cluster, clusterErr := fleet.FindCluster(ctx, c)
	all, err := fleet.Read(ctx, c.ListHere)
	secrets, secretsErr := keys.List(ctx, c.ListHere)
	if err := cmp.Or(clusterErr, err, secretsErr, client.IgnoreNotFound(c.Get(ctx, c.Key(ImagePCRsName), &pcrs))); err != nil {
		return nil, err
	}
	p, inherited := &Preflight{Findings: []report.Finding{}}, Inherited(&pcrs)
	p.checkMachines(all, cluster.Enrollment(), secrets)
	for _, img := range all.Images {
		if measured, _ := inherited.Of(img); measured == nil && !img.Approves() {
			p.add(img.Name, "NotMeasured", "It has no usable entry in %s, so it is approved only once its registry has been read.", ImagePCRsName)
		}
	}
	return p, nil
}

func (p *Preflight) checkMachines(all fleet.Objects, enrollment *v1alpha1.Enrollment, secrets keys.Secrets) {
	byID := map[string][]binding.Key{}
	for _, ak := range all.AttestationKeys {
		if key, err := evidence.AKOf(ak); err != nil {
			p.add(ak.Name, "InvalidKey", "It cannot be used: %v.", err)
		} else if id := ak.Spec.MachineID(); slices.ContainsFunc(all.Machines, func(m *v1alpha1.Machine) bool { return m.Spec.ID == id }) {
			byID[id] = append(byID[id], binding.Key{AttestationKey: ak, Fingerprint: key.Fingerprint()})
		} else {
			p.add(ak.Name, "NoMachine", "It names no Machine that exists. If a node has it, run: tec approve --key %s --machine MACHINE", ak.Name)
		}
	}
	for _, m := range all.Machines {
		bound, rivals := false, []string{}
		for _, key := range byID[m.Spec.ID] {
			switch d := binding.Decide(binding.Input{Key: key, Machine: m, Enrollment: enrollment, Rivals: byID[m.Spec.ID], Now: time.Now()}); {
			case len(d.Objections) == 0:
				bound = true
			case d.Objections[0].Obstacle == binding.Rivalled:
				rivals = append(rivals, key.Name)
			case key.LeftByUpstream():
				p.add(key.Name, "NotApproved", "Upstream's operator has not approved it, and anyone may have sent it. If it is the node's, run: tec approve --key %s", key.Name)
			}
		}
		switch {
		case secrets.Current(m).Checksum() == "":
			p.add(m.Name, "NoDiskKey", "The Secret %s is missing, or holds no disk key. Restore it first.", m.KeySecret())
		case bound:
			p.Ready++
		case len(rivals) > 0:
			p.add(m.Name, "SeveralKeys", "%s all name it, and only one can be bound. Choose with: tec approve --key NAME", strings.Join(rivals, ", "))
		default:
			p.add(m.Name, "NoAttestationKey", "No AttestationKey names it: it is unused, or on Azure, or its key has no id. "+
				"If it has a key, run: tec approve --key NAME --machine %s", m.Name)
		}
	}
}
