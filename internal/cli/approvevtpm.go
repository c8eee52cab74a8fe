package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const maxVTPMWindow = 24 * time.Hour

var fingerprintDigits = regexp.MustCompile(`^[0-9a-f]{64}$`)

// vtpmApproval gives a Machine to a confidential VM's vTPM.
type vtpmApproval struct {
	machine, fingerprint string
	window               time.Duration
}

func (a *vtpmApproval) add(cmd *cobra.Command, where *clusterFlags) {
	flags := cmd.Flags()
	flags.StringVar(&a.machine, "vtpm", "", "the `Machine` to give to a confidential VM's vTPM")
	flags.StringVar(&a.fingerprint, "fingerprint", "", "with --vtpm, the vTPM's `key`, as the node's refusal shows it")
	flags.DurationVar(&a.window, "window", 0, "with --vtpm, take the first vTPM that proves an approved boot within this time")
	_ = cmd.RegisterFlagCompletionFunc("vtpm", where.complete(v1alpha1.MachineKind))
	cmd.Long += "\n\nWith --vtpm, bind a Machine to the vTPM of a confidential VM: the one with that\n" +
		"--fingerprint, or the first to attest within --window. No other key then gets its disk."
	cmd.Example += "\n  tec approve --vtpm MACHINE --window 15m"
}

func (a *vtpmApproval) key() v1alpha1.Fingerprint {
	return v1alpha1.Fingerprint("sha256:" + a.digits())
}

func (a *vtpmApproval) digits() string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(a.fingerprint)), "sha256:")
}

func (a *vtpmApproval) check() error {
	named, timed := a.fingerprint != "", a.window != 0
	switch {
	case (a.machine != "") != (named || timed), named && timed:
		return errors.New("--vtpm goes with either --fingerprint or --window")
	case named && !fingerprintDigits.MatchString(a.digits()):
		return fmt.Errorf("--fingerprint must be sha256: and 64 hex digits, not %.80q", a.fingerprint)
	case a.window < 0 || a.window > maxVTPMWindow:
		return fmt.Errorf("--window must be positive and at most 24h, not %s", a.window)
	}
	return nil
}

func (a *vtpmApproval) approve(cmd *cobra.Command, c *kube.Client) error {
	m, err := findMachine(cmd.Context(), c, a.machine)
	if err != nil {
		return err
	}
	var question, result string
	changed, bound := m.DeepCopy(), fleet.VTPMOf(m)
	switch until := time.Now().Add(a.window).UTC().Format(time.RFC3339); {
	case a.window != 0 && bound.Held:
		return fmt.Errorf("%s is bound to the vTPM %s; name the one that replaces it with --fingerprint", m.Name, bound.Key)
	case a.window != 0:
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, v1alpha1.VTPMWindowAnnotation, until)
		result = fmt.Sprintf("%s takes the first vTPM that proves an approved boot until %s.", m.Name, until)
		if !m.Pending() {
			question = fmt.Sprintf("%s may have a disk. Give it to the first allowed confidential VM that asks, whoever runs it?", m.Name)
		}
	default:
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, v1alpha1.VTPMAnnotation, string(a.key()))
		delete(changed.Annotations, v1alpha1.VTPMWindowAnnotation)
		changed.Annotations[v1alpha1.KeyChosenByAnnotation] = kube.Choice(whoAmI(cmd.Context(), c), a.key())
		result = fmt.Sprintf("The vTPM %s is approved for %s.", a.key(), m.Name)
		if bound.Key != a.key() && (bound.Held || !m.Pending()) {
			question = fmt.Sprintf("%s may have a disk. Shut every other key out, and give it to %s?", m.Name, a.key())
		}
	}
	if question != "" {
		if err := confirm(cmd, question); err != nil {
			return err
		}
	}
	// Only if the Machine is still as it was described.
	if err := c.Patch(cmd.Context(), changed, client.MergeFromWithOptions(m, client.MergeFromWithOptimisticLock{})); err != nil {
		return err
	}
	if bound.Held && bound.Key != a.key() {
		message := fmt.Sprintf("An administrator gave this disk to the vTPM %s, in place of %s.", a.key(), bound.Key)
		if err := c.Warn(cmd.Context(), changed, v1alpha1.ReasonRebound, message); err != nil {
			note(cmd, "cannot record an event: %v", err)
		}
	}
	say(cmd, "%s", result)
	return nil
}
