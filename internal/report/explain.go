package report

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Explanation is the output of tec explain.
type Explanation struct {
	Machine string `json:"machine,omitempty"`
	// LastOutcome is what the broker said then. The rest is judged now.
	LastOutcome *Outcome `json:"lastOutcome,omitempty"`
	bootpolicy.Explanation
}

// ReadLog gives the boot that an event log claims. No quote vouches for it, so it can only be explained.
func ReadLog(file string) (*v1alpha1.BootRecord, error) {
	raw, err := text.ReadBinary(file, kbs.MaxEventLog)
	if err != nil {
		return nil, err
	} else if len(raw) == 0 {
		return nil, fmt.Errorf("%s is empty; with Secure Boot off, some versions of GRUB leave the kernel no event log", file)
	}
	parsed, err := evidence.ParseLog(raw)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable event log: %w. It must be a copy of binary_bios_measurements, byte for byte: not compressed, encoded or printed as text", file, err)
	}
	return evidence.Record(parsed, raw), nil
}

// Case is one boot, with all that it is judged by.
type Case struct {
	Booted  *v1alpha1.BootRecord
	Images  []bootpolicy.Image
	Cluster *kube.Cluster
	// Machine is nil for a log from ReadLog, which is judged as a new Machine's first boot.
	Machine *v1alpha1.Machine
}

// CaseOf gives a Machine's last boot, with the images and the policy that hold now, or would under a proposal.
func CaseOf(ctx context.Context, c *kube.Client, machine string, proposed *Proposal) (_ Case, err error) {
	var found Case
	if found.Machine, found.Booted, err = fleet.FindLastBoot(ctx, c, machine); err != nil {
		return Case{}, err
	} else if found.Cluster, err = fleet.FindCluster(ctx, c); err != nil {
		return Case{}, err
	}
	var images v1alpha1.ApprovedImageList
	err = c.ListHere(ctx, &images)
	all := kube.Pointers(images.Items)
	if proposed != nil {
		found.Cluster, all = withPolicyOf(found.Cluster, proposed.Cluster), new(Preview).signed(ctx, all, *proposed)
	}
	found.Images = bootpolicy.ImagesOf(all)
	return found, err
}

// Explain judges the boot as the broker would.
func (c Case) Explain() (e Explanation) {
	spec := c.Cluster.Spec
	policy := bootpolicy.New(c.Images, spec.BootPolicy)
	m, verdict := c.Machine, policy.Judge(c.Booted)
	if m == nil {
		m, verdict.Traits.UnknownFiles = &v1alpha1.Machine{Spec: v1alpha1.MachineSpec{State: &v1alpha1.MachineState{New: true}}}, nil
	}
	e.Machine, e.Explanation = m.Name, policy.Explain(c.Booted, release.HoldTo(m, spec.OfNewMachines(), verdict))
	if c.Machine == nil && verdict.Compared && !verdict.Traits.UKI && len(spec.BootPolicy.GRUBFiles) == 0 {
		e.Unjudged = "The files that GRUB read before the kernel are not judged, since a log lacks their content. On a node, all but one must be text or fonts."
	}
	if last := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); last != nil {
		e.LastOutcome = &Outcome{last.Reason, last.Message}
	}
	return e
}

const maxManifest = 4 << 20

// ReadCluster reads a cluster object's manifest. No file gives the defaults.
func ReadCluster(file string) (*kube.Cluster, error) {
	cluster := &kube.Cluster{}
	if file == "" {
		return cluster, nil
	}
	content, err := text.ReadFile(file, maxManifest)
	if err != nil {
		return nil, err
	}
	found, err := clustersIn(content)
	if err == nil && len(found) != 1 {
		err = fmt.Errorf("it has %d objects of that kind, and needs one", len(found))
	} else if err == nil {
		err = yaml.UnmarshalStrict(found[0], cluster) // since a misspelt field would quietly mean less checking
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not the manifest of a %s: %w", file, v1alpha1.ClusterKind, err)
	}
	var typed []v1alpha1.TypedDigest
	for _, list := range bootpolicy.DigestLists(&cluster.Spec.BootPolicy) {
		typed = append(typed, *list...)
	}
	for _, p := range cluster.Spec.BootPolicy.Platforms {
		if typed = append(typed, p.PCR7...); p.Variables != nil {
			typed = append(append(typed, p.Variables.PK, p.Variables.KEK, p.Variables.DB, p.Variables.DBX), p.Variables.Authorities...)
		}
	}
	for _, digest := range typed {
		if _, err := boot.ParseDigest(string(digest)); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	return cluster, nil
}

// clustersIn picks the cluster objects from YAML documents, and from a list as kubectl prints one.
func clustersIn(manifest []byte) (found [][]byte, _ error) {
	for documents := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifest))); ; {
		var object struct {
			Kind  string
			Items []json.RawMessage
		}
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err = cmp.Or(err, yaml.Unmarshal(document, &object)); err != nil {
			return nil, err
		} else if object.Kind == v1alpha1.ClusterKind {
			found = append(found, document)
		}
		for _, item := range object.Items {
			var typed metav1.TypeMeta
			if json.Unmarshal(item, &typed) == nil && typed.Kind == v1alpha1.ClusterKind {
				found = append(found, item)
			}
		}
	}
}
