package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/upstream"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// preflight is the output of tec preflight.
type preflight struct {
	// Ready counts the Machines whose nodes keep their keys with no help.
	Ready    int       `json:"ready"`
	Findings []finding `json:"findings"`
}

func (p *preflight) add(name, reason, format string, args ...any) {
	p.Findings = append(p.Findings, finding{name, outcome{reason, fmt.Sprintf(format, args...)}})
}

func preflightCommand() *cobra.Command {
	var where clusterFlags
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "List what a takeover from the upstream operator would leave out",
		Long: "Read a namespace that the upstream operator has filled, and list each node that\n" +
			"could not be identified and each image that would need its registry. It changes\n" +
			"nothing, and exits 1 if it lists anything.",
		Example: "  tec preflight -n trusted-execution-clusters",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		c, err := where.client()
		if err != nil {
			return err
		}
		p, err := runPreflight(cmd.Context(), c)
		if err == nil {
			err = printResult(cmd, format, p, p.print)
		}
		if err == nil && len(p.Findings) > 0 {
			return errRefused
		}
		return err
	})
	return cmd
}

func runPreflight(ctx context.Context, c *kube.Client) (*preflight, error) {
	all, err := readFleet(ctx, c)
	if err != nil {
		return nil, err
	} else if all.cluster == nil {
		return nil, fmt.Errorf("the namespace %s has no TrustedExecutionCluster; -n names another", c.Namespace)
	}
	var secrets corev1.SecretList
	if err := c.List(ctx, &secrets, client.InNamespace(c.Namespace)); err != nil {
		return nil, err
	}
	var pcrs corev1.ConfigMap
	if err := c.Get(ctx, c.Key(upstream.ImagePCRsName), &pcrs); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	p := &preflight{Findings: []finding{}}
	p.checkMachines(all.machines, p.checkKeys(all), secrets.Items)
	p.checkImages(all.images, pcrs.Data[upstream.ImagePCRsKey])
	return p, nil
}

// candidates are the different keys that name one Machine, and an AttestationKey for each.
type candidates struct {
	keys  []v1alpha1.Fingerprint
	names []string
}

func (p *preflight) checkKeys(all objects) map[string]candidates {
	byID, chosen := map[string]candidates{}, map[string]v1alpha1.Fingerprint{}
	for _, m := range all.machines {
		byID[m.Spec.ID], chosen[m.Spec.ID] = candidates{}, m.Spec.AttestationKeyFingerprint
	}
	for _, ak := range all.keys {
		key, err := evidence.ParseAKPEM(ak.Spec.PublicKey)
		id := kube.MachineID(ak.Spec.UUID)
		switch c, named := byID[id]; {
		case err != nil:
			p.add(ak.Name, "InvalidKey", "It cannot be used: %v.", err)
		case !named:
			p.add(ak.Name, "NoMachine", "It names no Machine that exists. If a node has it, run: tec approve --key %s --machine MACHINE", ak.Name)
		case kube.LeftByUpstream(&ak) && chosen[id] != key.Fingerprint():
			p.add(ak.Name, "NotApproved", "Upstream's operator has not approved it, and anyone may have sent it. If it is the node's, run: tec approve --key %s", ak.Name)
		case !slices.Contains(c.keys, key.Fingerprint()):
			byID[id] = candidates{append(c.keys, key.Fingerprint()), append(c.names, ak.Name)}
		}
	}
	return byID
}

func (p *preflight) checkMachines(machines []v1alpha1.Machine, byID map[string]candidates, secrets []corev1.Secret) {
	hasKey := map[string]bool{}
	for _, s := range secrets {
		_, err := kbs.ParseDiskKey(s.Data[kbs.DiskKeyField])
		hasKey[s.Name] = err == nil
	}
	for _, m := range machines {
		c := byID[m.Spec.ID]
		switch chosen := slices.ContainsFunc(c.keys, m.Chose); {
		case !hasKey[m.KeySecret()]:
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

func (p *preflight) checkImages(images []v1alpha1.ApprovedImage, stored string) {
	var entries map[string]json.RawMessage
	_ = json.Unmarshal([]byte(stored), &entries) // unreadable is as good as empty
	for _, img := range images {
		var entry struct{ Reference string }
		_, err := boot.ParseLabel(entries[img.Name])
		if !img.Approves() && (err != nil || json.Unmarshal(entries[img.Name], &entry) != nil || entry.Reference != img.Spec.Image) {
			p.add(img.Name, "NotMeasured", "It has no usable entry in %s, so it is approved only once its registry has been read.", upstream.ImagePCRsName)
		}
	}
}

func (p *preflight) print(w io.Writer) {
	fmt.Fprintf(w, "Ready for the takeover: %s.\n", count(p.Ready, "node"))
	for _, f := range p.Findings {
		fmt.Fprintf(w, "\n%s (%s)\n  %s\n", f.Name, f.Reason, text.Line(f.Message, maxLine))
	}
}
