package report

import (
	"context"
	"fmt"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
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
		return nil, fmt.Errorf("%s is not a usable event log: %w", file, err)
	}
	return evidence.Record(parsed, raw), nil
}

// ExplainMachine judges a Machine's last boot as the broker would now.
func ExplainMachine(ctx context.Context, c *kube.Client, name string) (e Explanation, _ error) {
	m, booted, err := fleet.FindLastBoot(ctx, c, name)
	if err != nil {
		return e, err
	}
	cluster, err := fleet.FindCluster(ctx, c)
	if err != nil {
		return e, err
	}
	var images v1alpha1.ApprovedImageList
	if err := c.ListHere(ctx, &images); err != nil {
		return e, err
	}
	e.Machine, e.Explanation = m.Name, bootpolicy.Of(kube.Pointers(images.Items), cluster.Spec.BootPolicy).Explain(booted)
	if refused := release.CheckHistory(m, e.Traits, time.Now()); e.Allowed && refused != nil {
		e.Allowed, e.Reason, e.Message = false, refused.Reason, refused.Message
	}
	if last := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); last != nil {
		e.LastOutcome = &Outcome{last.Reason, last.Message}
	}
	return e, nil
}
