package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/trustee"
)

// gaps are what an administrator can still tighten, each with the setting or the command that does it.
type gaps []string

func (g *gaps) add(open bool, gap, remedy string) {
	if open {
		*g = append(*g, gap+" ("+remedy+")")
	}
}

// hardened lists them.
func (r *reconciler) hardened(ctx context.Context, p *kube.Pass, c *kube.Cluster, guarded bool) (kube.Finding, error) {
	var images v1alpha1.ApprovedImageList
	var machines v1alpha1.MachineList
	if err := cmp.Or(p.Peek(ctx, &images), p.Peek(ctx, &machines)); err != nil {
		return kube.Finding{}, err
	}
	r.pace.Rest(time.Duration(len(machines.Items)) * restPerMachine)
	var g gaps
	g.ofSettings(c)
	g.add(!guarded, "nothing refuses a deletion that would destroy keys, since the guard is missing", "tec manifests --guard")
	g.ofImages(images.Items)
	g.ofMachines(kube.Pointers(machines.Items))
	if g = slices.Concat(g, bootpolicy.VMGaps(c.Spec.BootPolicy), trustee.Gaps(c.Spec)); len(g) == 0 {
		return kube.Finding{Type: v1alpha1.Hardened, OK: true, Reason: v1alpha1.ReasonProtectionsOn, Message: "Every protection is on."}, nil
	}
	return kube.Finding{Type: v1alpha1.Hardened, Reason: v1alpha1.ReasonProtectionsOff, Long: true, Message: "Not hardened: " + strings.Join(g, "; ") + "."}, nil
}

func (g *gaps) ofSettings(c *kube.Cluster) {
	spec, mode, required := c.Spec, c.Spec.EnrollmentMode(), c.Spec.OfNewMachines()
	g.add(mode == v1alpha1.EnrollFirstUse, "attestation keys are trusted on first use, so anyone can enrol, with a key that is in no TPM", "enrollment.mode")
	g.add(mode == v1alpha1.EnrollToken, "whoever has a join token can enrol a key that is in no TPM", "enrollment.mode: Endorsed")
	// A confidential VM sends no log, and its hardware vouches for it.
	if !spec.BootPolicy.RequireConfidentialVM {
		g.add(!required.EventLog, "a new node need not prove its initramfs or its kernel command line", "bootPolicy.requireEventLog")
	}
	g.add(!required.SecureBoot && len(spec.BootPolicy.Platforms) == 0, "a new node need not prove that Secure Boot is on", "bootPolicy.requireSecureBoot")
	dangerous := bootpolicy.Dangerous(spec.BootPolicy)
	g.add(len(dangerous) > 0, "whoever has a disk can get a shell, and its key, through "+text.Some(dangerous, maxNamed), "bootPolicy.kernelArguments")
	for _, server := range component.Servers {
		g.add(server.TLSSecret(spec) == "", server.Command+" has no TLS", "managedTLS")
	}
	g.add(len(spec.Recovery.Recipients) == 0, "no disk keeps a recovery copy of its key", "recovery.recipients")
	g.add(spec.Recovery.URL == "", "no backup is taken automatically", "recovery.url")
	backedUp := kube.ReasonOf(c.Status.Conditions, v1alpha1.BackedUp)
	g.add(spec.Recovery.URL != "" && backedUp != v1alpha1.ReasonBackupStored, "the last backup is missing", "the condition BackedUp says why")
}

func (g *gaps) ofImages(images []v1alpha1.ApprovedImage) {
	var names []string
	for _, img := range images {
		if img.Approves() && len(boot.Unproven(img.Status.Measurements)) > 0 {
			names = append(names, img.Name)
		}
	}
	slices.Sort(names)
	g.add(len(names) > 0, "a part of the boot is unproven with "+text.Some(names, maxNamed), "the image's Committed condition says which")
}

// ofMachines names only the oldest for each gap, so that the condition does not change with every node.
func (g *gaps) ofMachines(machines []*v1alpha1.Machine) {
	for _, check := range []struct {
		open        func(v1alpha1.MachineState, v1alpha1.Proven) bool
		gap, remedy string
	}{
		{func(s v1alpha1.MachineState, _ v1alpha1.Proven) bool { return s.Scheme != v1alpha1.HTTPS }, "reach the broker without TLS", "tec rotate"},
		{func(s v1alpha1.MachineState, p v1alpha1.Proven) bool { return s.VTPM == "" && !p.SecureBoot }, "have not proven Secure Boot", "boot them with it, and with tec-agent"},
		{func(s v1alpha1.MachineState, p v1alpha1.Proven) bool { return s.VTPM == "" && !p.GRUBFiles }, "have not proven their initramfs", "boot them with this release's tec-agent"},
	} {
		var oldest *v1alpha1.Machine
		for _, m := range machines {
			if m.DeletionTimestamp != nil || !m.Released() || (oldest != nil && v1alpha1.Older(m, oldest) > 0) {
				continue
			} else if s := m.State(); !s.New && !s.Revoked && check.open(s, *cmp.Or(s.Proven, &v1alpha1.Proven{})) {
				oldest = m
			}
		}
		if oldest != nil {
			g.add(true, "some Machines, such as "+oldest.Name+", "+check.gap, check.remedy)
		}
	}
}
