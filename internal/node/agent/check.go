package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// checklist prints each finding as it is made, and keeps the subjects of those that stand in the way.
type checklist struct {
	out    io.Writer
	failed []string
}

func (c *checklist) print(mark, subject, format string, args ...any) {
	fmt.Fprintf(c.out, "%-4s  %-15s  %s\n", mark, subject, text.Line(fmt.Sprintf(format, args...), 2000))
}

func (c *checklist) ok(subject, format string, args ...any) { c.print("ok", subject, format, args...) }
func (c *checklist) note(subject, format string, args ...any) {
	c.print("note", subject, format, args...)
}

func (c *checklist) fail(subject string, err error) {
	c.failed = append(c.failed, subject)
	c.print("FAIL", subject, "%v", err)
}

// lack is a failure only if the cluster needs what is missing.
func (c *checklist) lack(needed bool, subject string, err error) {
	if needed {
		c.fail(subject, err)
	} else {
		c.note(subject, "%v; the cluster's settings do without it", err)
	}
}

// check says whether this node can enrol. It stores nothing in the TPM, tries no key's password, mounts nothing, and makes no Machine.
func (a *agent) check(ctx context.Context, target string, out io.Writer) error {
	c := &checklist{out: out}
	needs := a.checkServers(ctx, c, target)
	if t, err := a.openTPM(); err != nil {
		c.fail("TPM", err)
	} else {
		defer t.Close()
		a.checkTPM(c, t, needs)
	}
	if len(c.failed) > 0 {
		return fmt.Errorf("this node cannot enrol as it is; see: %s", strings.Join(c.failed, ", "))
	}
	_, err := fmt.Fprintln(out, `Nothing here keeps this node from enrolling. "tec explain --eventlog" says whether its boot is approved.`)
	return err
}

// checkServers gives what the cluster asks of a new node, or else what the defaults do.
func (a *agent) checkServers(ctx context.Context, c *checklist, target string) pin.Preview {
	needs := pin.Preview{NeedsEventLog: true, NeedsSecureBoot: true}
	if target == "" {
		c.note("Broker", `not tried, and the default settings are assumed; name the output of "tec ignition"`)
	} else if strings.Contains(target, "://") {
		needs.Brokers = []pin.Server{{URL: target}}
	} else if preview, err := fetchPreview(ctx, target); err != nil {
		c.fail("Enrolment", err)
	} else {
		needs = preview
		c.ok("Enrolment", "the cluster takes a new node with this file")
	}
	if server := needs.Registration; server != nil {
		if err := reach(ctx, *server); err != nil {
			c.fail("Registration", err)
		} else {
			c.ok("Registration", "%s answers", server.URL)
		}
	}
	var reached bool
	for i, server := range needs.Brokers {
		if err := reach(ctx, server); err == nil {
			reached = true
			c.ok("Broker", "%s answers", server.URL)
		} else if reached || i < len(needs.Brokers)-1 { // one will do
			c.note("Broker", "%v", err)
		} else {
			c.fail("Broker", err)
		}
	}
	return needs
}

func get(ctx context.Context, server pin.Server, path string, headers []pin.Header) ([]byte, error) {
	c, err := NewClient(server)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", server.URL, err)
	}
	defer c.Close()
	c.headers = headers
	answer, err := send[struct{}](ctx, c, http.MethodGet, path, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", server.URL, err)
	}
	return answer, nil
}

// reach takes a refusal for an answer, since a Trustee does not have the route.
func reach(ctx context.Context, server pin.Server) error {
	_, err := get(ctx, server, "/readyz", nil)
	if refusedWith(err, http.StatusNotFound) || refusedWith(err, http.StatusUnauthorized) {
		return nil
	}
	return err
}

func fetchPreview(ctx context.Context, file string) (preview pin.Preview, _ error) {
	s, err := readStub(file)
	if err != nil {
		return preview, err
	}
	s.server.URL, _, _ = strings.Cut(s.server.URL, pin.IgnitionPath)
	answer, err := get(ctx, s.server, pin.PreviewPath, s.headers)
	if refusedWith(err, http.StatusNotFound) || (err == nil && (json.Unmarshal(answer, &preview) != nil || len(preview.Brokers) == 0)) {
		err = fmt.Errorf("%s names no broker: it is an older release, or no registration server; name the broker's URL instead", s.server.URL)
	}
	return preview, err
}

func (a *agent) checkTPM(c *checklist, t *tpm.TPM, needs pin.Preview) {
	maker, banks, err := t.Describe()
	if err != nil {
		c.fail("TPM", err)
		return
	}
	c.ok("TPM", "%s, made by %s", a.tpmPath, maker)
	registers, err := t.PCRs()
	if err != nil {
		c.fail("Banks", fmt.Errorf("%w (active: %s)", err, strings.Join(banks, ", ")))
	} else {
		c.ok("Banks", "%s", strings.Join(banks, ", "))
	}

	switch plan, err := t.PlanAK(); {
	case err != nil:
		c.fail("Attestation key", err)
	case plan.Missing():
		c.ok("Attestation key", "none yet; enrolling stores one")
	case plan.Derived != nil:
		c.note("Attestation key", "it will be derived at each boot, since %v", plan.Derived)
	default:
		c.ok("Attestation key", "stored at %#x", plan.Stored)
	}

	if _, err := readChain(a.chainPath); err != nil {
		c.fail("TEC_EK_CHAIN", err)
	}
	if ek, err := t.EK(); err != nil {
		c.lack(needs.NeedsEK || errors.Is(err, tpm.ErrSilent), "Endorsement key", err)
	} else {
		c.ok("Endorsement key", "%s", ek.Fingerprint())
		checkCertificate(c, ek)
	}
	a.checkBoot(c, t, registers, needs)
}

// checkCertificate fails nothing: the TPM may be listed, and only the cluster knows whom it trusts.
func checkCertificate(c *checklist, ek *tpm.EK) {
	const remedy = "the mode Endorsed needs this key in spec.enrollment.allowedEKs"
	switch certificate := ek.Certificate; {
	case ek.Problem != nil:
		c.note("EK certificate", "%v; %s", ek.Problem, remedy)
	case certificate == nil:
		c.note("EK certificate", "none; %s", remedy)
	case time.Now().After(certificate.NotAfter):
		c.note("EK certificate", "it expired on %s; %s", certificate.NotAfter.Format(time.DateOnly), remedy)
	case len(certificate.IssuingCertificateURL) > 0:
		c.ok("EK certificate", "issued by %s, whose own is at %s", certificate.Issuer, certificate.IssuingCertificateURL[0])
	default:
		c.ok("EK certificate", "issued by %s", certificate.Issuer)
	}
}
