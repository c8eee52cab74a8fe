package report

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// Release is one that an audit stream has, verified again.
type Release struct {
	Time          time.Time              `json:"time"`
	Machine       string                 `json:"machine"`
	Hostname      string                 `json:"hostname,omitempty"`
	AK            v1alpha1.Fingerprint   `json:"ak"`
	KeyGeneration v1alpha1.KeyGeneration `json:"keyGeneration"`
	Image         string                 `json:"image"`
	// Beyond is what the boot had beyond its image and the default policy.
	Beyond []string `json:"beyond,omitempty"`
	// Problem is empty if it verifies.
	Problem string `json:"problem,omitempty"`
}

// VerifyReleases goes over the releases in the streams, or over one Machine's. After an error it has the rest.
func VerifyReleases(streams io.Reader, machine string, roots azure.Roots) (all []Release, err error) {
	// A release that lacks its evidence waits for it, since streams may come in any order.
	var waiting []audit.Record
	elsewhere, meant := map[string]*audit.Evidence{}, map[string]bool{}
	for r, unread := range audit.Read(streams) {
		m := v1alpha1.Machine{Spec: v1alpha1.MachineSpec{ID: strings.TrimPrefix(r.Machine, v1alpha1.MachineName(""))}}
		m.Name, m.Status.Host = r.Machine, v1alpha1.Host{Address: r.Address, Claims: v1alpha1.HostClaims{Hostname: r.Hostname, Serial: r.Serial}}
		// A Machine's claims change, so any record that has the one asked for names it for all.
		meant[r.Machine] = meant[r.Machine] || machine == "" || m.Answers(machine)
		switch err = cmp.Or(err, unread); {
		case unread != nil:
		case r.Event == audit.Attestation:
			elsewhere[r.Session+string(r.AK)] = r.Evidence
		case r.Event != audit.Release:
		case r.Evidence == nil:
			waiting = append(waiting, r)
		default:
			all = append(all, verified(r, r.Evidence, roots))
		}
	}
	for _, r := range waiting {
		all = append(all, verified(r, elsewhere[r.Session+string(r.AK)], roots))
	}
	all = slices.DeleteFunc(all, func(r Release) bool { return !meant[r.Machine] })
	slices.SortStableFunc(all, func(a, b Release) int { return a.Time.Compare(b.Time) })
	return all, err
}

func verified(r audit.Record, e *audit.Evidence, roots azure.Roots) Release {
	out := Release{Time: r.Time, Machine: r.Machine, Hostname: r.Hostname, AK: r.AK, KeyGeneration: *cmp.Or(r.KeyGeneration, new(v1alpha1.KeyGeneration))}
	// The policy of the day is not in the record. So this asks whether any would admit the boot as that image's, and says what it takes.
	c := Case{Cluster: &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{Profile: v1alpha1.ProfileStock}}}
	for _, image := range []*audit.Image{r.LoaderImage, r.Image} {
		if image != nil && image.Measurements != nil {
			out.Image, c.Images = image.Reference, append(c.Images, bootpolicy.Image{Name: image.Name, Measurements: image.Measurements})
		}
	}
	booted, err := r.Boot(e, roots)
	if err == nil {
		c.Booted = booted.DeepCopy()
		c.Booted.ConfidentialVM = nil
		var s Suggestion
		if s, err = c.Suggest(); err != nil {
			err = errors.New("the boot is not that image's: " + s.Explanation.Message)
		}
		for _, a := range s.Added {
			out.Beyond = append(out.Beyond, string(a.List)+" "+a.Value)
		}
	}
	if err != nil {
		out.Problem = err.Error()
	}
	return out
}
