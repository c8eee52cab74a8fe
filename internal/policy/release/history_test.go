package release_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func digest(d fixture.Digest) v1alpha1.Digest { return v1alpha1.Digest(d.String()) }

// labelOf is an image that has only a label for the boot.
func labelOf(name string, log fixture.Log) bootpolicy.Image {
	b := log.Boot()
	delete(b, 12)
	return bootpolicy.Image{Name: name, Measurements: fixture.Must(boot.ParseLabel([]byte(b.Label("events"))))}
}

func ukiOf(name string) bootpolicy.Image {
	b := fixture.RecordedLog(name).Boot()
	uki := v1alpha1.UKI{Digest: digest(b[4][2]), Kernel: imageOf("A").Measurements.Kernels[0].Digest, Sections: boot.SectionsIn(labelOf("", fixture.RecordedLog(name)).Measurements.Verbatim[0].PCRs[1].Events)}
	return bootpolicy.Image{Name: name, Measurements: &v1alpha1.Measurements{UKIs: []v1alpha1.UKI{uki}}}
}

func boots(log fixture.Log, files ...string) change {
	return func(s *scene) {
		resets := s.tpm.Resets + 1
		s.tpm = ownTPM().Logged(log)
		for _, content := range files {
			s.tpm.BootFiles = append(s.tpm.BootFiles, []byte(content))
		}
		s.tpm.Resets = resets
	}
}

func hides(log fixture.Log) change { return func(s *scene) { s.tpm = ownTPM().Booted(log.Boot()) } }

func approving(images ...bootpolicy.Image) change {
	return func(s *scene) { s.images = append(s.images, images...) }
}

func trusted(image bootpolicy.Image) bootpolicy.Image {
	image.TrustLabel = true
	return image
}

// ask is one whole exchange. What it grants is stored.
func (s *scene) ask() *release.Refusal {
	session, _, refused := s.attest()
	if refused != nil {
		return refused
	}
	in := s.gather()
	in.Session = fixture.Must(release.OpenSession(fixture.Must(session.Seal(sessionKey)), sessionKey, now))
	g, refused := release.Decide(in)
	if refused == nil && g.Record() != nil {
		s.own.Machine = g.Record()
	}
	return refused
}

// unlocks has the node get its key on the way to the boot that a case is about.
func unlocks(s *scene) {
	s.t.Helper()
	if refused := s.ask(); refused != nil {
		s.t.Fatalf("an earlier boot is refused: %+v", refused)
	}
}

func TestUnderTheDefaults(t *testing.T) {
	var (
		foreign      = fixture.Sum("foreign")
		changed, uki = fixture.RecordedLog("E-initrd"), fixture.RecordedLog("C-sb")
		ukiOff       = fixture.RecordedLog("C")
		shell        = fixture.LoadOptions(12, "init=/bin/sh")
		blanked      = fixture.Measured(12, shell.Digest)
		config       = bootA.Insert(9, 1, fixture.File("/entry.conf", "linux /vmlinuz"), fixture.File("/grub.cfg", "blscfg"))
		disguised    = config.Insert(9, 3, fixture.File("/a", "MZ\x00 a copy of the kernel"), fixture.File("/b", "070701 their own"))
		driver       = bootA.Insert(7, 6, fixture.Signer("enrolled")).Then(fixture.Measured(2, foreign))
		installing   = bootA.WithArguments(bootpolicy.FirstBootArgument)
	)
	noInitramfs, inherited := imageOf("A"), imageOf("A")
	noInitramfs.Name, noInitramfs.Measurements.Kernels[0].Initramfs = "0", ""
	// As format 1 stored an image whose base had another kernel.
	inherited.Name, inherited.Measurements = "derived", boot.Merge(labelOf("", fixture.RecordedLog("D")).Measurements, inherited.Measurements)
	newShim := imageOf("A")
	newShim.Name, newShim.Measurements.Loaders[0].Shim = "next", digest(foreign)
	newShim.Measurements.Loaders[0].Signers = []v1alpha1.Digest{digest(fixture.Sum("the new CA"))}
	for _, s := range boot.Signers(fixture.Must(eventlog.Parse(bootA.Bytes())).PCRs[7]) {
		if s.Shim {
			newShim.Measurements.Loaders[0].Signers = append(newShim.Measurements.Loaders[0].Signers, s.Key)
		}
	}
	verity := "roothash=" + foreign.String()
	listingRoot := func(s *scene) { s.rules.KernelArguments = []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)} }
	hadKey := func(s *scene) { s.own.Labels = nil }
	listing := func(certificates ...string) change {
		return func(s *scene) {
			s.rules.Signers = nil
			for _, c := range certificates {
				s.rules.Signers = append(s.rules.Signers, v1alpha1.TypedDigest(fixture.Sum(c).String()))
			}
		}
	}
	const allowed = ""
	for name, c := range map[string]struct {
		changes []change
		want    v1alpha1.Reason
	}{
		"GRUB":  {[]change{boots(bootA)}, allowed},
		"a UKI": {[]change{approving(ukiOf("C-sb")), boots(uki)}, allowed},

		"a changed initramfs, beside a label":              {[]change{approving(labelOf("0", bootA)), boots(changed)}, v1alpha1.ReasonInitramfsNotApproved},
		"that, beside an image with none":                  {[]change{approving(noInitramfs), boots(changed)}, v1alpha1.ReasonInitramfsNotApproved},
		"a trusted label":                                  {[]change{approving(labelOf("0", bootA), trusted(labelOf("1", bootA))), boots(changed)}, allowed},
		"that, once the node has proven its initramfs":     {[]change{approving(trusted(labelOf("0", bootA))), boots(bootA), unlocks, boots(changed)}, v1alpha1.ReasonInitramfsNotApproved},
		"the kernel of an inherited label":                 {[]change{approving(trusted(inherited)), boots(fixture.RecordedLog("D"))}, v1alpha1.ReasonKernelNotApproved},
		"a labelled UKI":                                   {[]change{approving(trusted(labelOf("uki", uki))), boots(uki)}, allowed},
		"that, with a shell":                               {[]change{approving(trusted(labelOf("uki", uki))), boots(uki.Then(shell))}, v1alpha1.ReasonCommandLineNotAllowed},
		"that, with the text blanked":                      {[]change{approving(trusted(labelOf("uki", uki))), boots(uki.Then(blanked))}, v1alpha1.ReasonExtensionNotAllowed},
		"that, on an old node with no log":                 {[]change{hadKey, approving(labelOf("uki", uki)), hides(uki.Then(shell))}, v1alpha1.ReasonExtensionNotAllowed},
		"a config of several files":                        {[]change{boots(config, "blscfg", "linux /vmlinuz")}, allowed},
		"that, with their content withheld":                {[]change{boots(config)}, v1alpha1.ReasonGRUBConfigNotAllowed},
		"that, on an old node":                             {[]change{hadKey, boots(config)}, allowed},
		"that, once it has shown them":                     {[]change{hadKey, boots(config, "blscfg", "linux /vmlinuz"), unlocks, boots(config)}, v1alpha1.ReasonGRUBConfigNotAllowed},
		"a disguised initramfs":                            {[]change{boots(disguised, "blscfg", "linux /vmlinuz", "MZ\x00 a copy of the kernel", "070701 their own")}, v1alpha1.ReasonGRUBConfigNotAllowed},
		"one file as both kernel and initramfs":            {[]change{boots(bootA.Set(9, 0, fixture.Measured(9, foreign), fixture.Measured(9, foreign)))}, v1alpha1.ReasonGRUBConfigNotAllowed},
		"no log":                                           {[]change{hides(bootA)}, v1alpha1.ReasonEventLogRequired},
		"no log, on an old node":                           {[]change{hadKey, hides(bootA)}, allowed},
		"that, after the initramfs":                        {[]change{hadKey, hides(bootA.Then(fixture.Measured(11, fixture.Sum("leave-initrd"))))}, v1alpha1.ReasonBootPhase},
		"that, with the phase covered up":                  {[]change{hadKey, hides(bootA.Then(fixture.Measured(11, fixture.Sum("leave-initrd")), fixture.Measured(11, foreign)))}, v1alpha1.ReasonBootNotApproved},
		"no log, on a Machine made by hand":                {[]change{hadKey, state(func(s *v1alpha1.MachineState) { s.New = true }), hides(bootA)}, v1alpha1.ReasonEventLogRequired},
		"no log and no platform, where no log is needed":   {[]change{func(s *scene) { s.OfNew.EventLog = false }, hides(bootA)}, v1alpha1.ReasonSecureBootUnproven},
		"Secure Boot off":                                  {[]change{approving(ukiOf("C")), boots(ukiOff)}, v1alpha1.ReasonSecureBootOff},
		"that, on an old node that never had it on":        {[]change{hadKey, approving(ukiOf("C")), boots(ukiOff)}, allowed},
		"that, on an old node that has had it on":          {[]change{hadKey, approving(ukiOf("C"), ukiOf("C-sb")), boots(uki), unlocks, boots(ukiOff)}, v1alpha1.ReasonSecureBootOff},
		"a UKI node that comes back through GRUB":          {[]change{approving(ukiOf("C-sb")), boots(uki), unlocks, boots(bootA)}, v1alpha1.ReasonUKIRequired},
		"a verified root that is then left out":            {[]change{listingRoot, boots(bootA.WithArguments(verity)), unlocks, boots(bootA)}, v1alpha1.ReasonRootNotVerified},
		"a driver under an enrolled key":                   {[]change{boots(bootA), unlocks, boots(driver)}, v1alpha1.ReasonSignerNotApproved},
		"that, with the signer's data blanked":             {[]change{boots(bootA), unlocks, boots(driver.Set(7, 6, fixture.Measured(7, fixture.Signer("enrolled").Digest)))}, v1alpha1.ReasonSignerNotApproved},
		"that, before the separator":                       {[]change{boots(bootA), unlocks, boots(bootA.Insert(7, 5, fixture.Signer("enrolled")))}, v1alpha1.ReasonSignerNotApproved},
		"that, once the signer is approved":                {[]change{boots(bootA), unlocks, listing("enrolled"), boots(driver)}, allowed},
		"that, once the approval is withdrawn":             {[]change{boots(bootA), unlocks, listing("enrolled"), boots(driver), unlocks, listing()}, v1alpha1.ReasonSignerNotApproved},
		"a driver that it has always had":                  {[]change{boots(driver), unlocks, boots(bootA), unlocks, boots(driver)}, allowed},
		"an update of db and dbx":                          {[]change{boots(bootA), unlocks, boots(bootA.Set(7, 3, fixture.Variable("db", "more")).Set(7, 4, fixture.Variable("dbx", "more")))}, allowed},
		"an approved shim under another CA":                {[]change{boots(bootA), unlocks, approving(newShim), boots(bootA.Set(4, 2, fixture.Measured(4, foreign)).Set(7, 6, fixture.Signer("the new CA")))}, allowed},
		"that CA, under the old shim":                      {[]change{boots(bootA), unlocks, approving(newShim), boots(bootA.Insert(7, 6, fixture.Signer("the new CA")))}, v1alpha1.ReasonSignerNotApproved},
		"Ignition's second unlock":                         {[]change{boots(installing), unlocks}, allowed},
		"Ignition at the next boot, a moment later":        {[]change{boots(installing), unlocks, boots(installing)}, v1alpha1.ReasonCommandLineNotAllowed},
		"Ignition, with the TPM's count back where it was": {[]change{boots(installing), unlocks, boots(bootA), unlocks, boots(installing), func(s *scene) { s.tpm.Resets = 1 }}, v1alpha1.ReasonCommandLineNotAllowed},
		"a confidential VM, with no minimum for its host":  {[]change{inVM, func(s *scene) { s.OfNew, s.rules.ConfidentialVMs.SNP.MinimumTCB = v1alpha1.Required{}, nil }}, v1alpha1.ReasonTCBTooOld},
		"a revoked node":                                   {[]change{boots(bootA), unlocks, state(func(s *v1alpha1.MachineState) { s.Revoked = true })}, v1alpha1.ReasonMachineRevoked},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			s.OfNew = v1alpha1.TrustedExecutionClusterSpec{}.OfNewMachines()
			refused := s.apply(slices.Concat([]change{pending}, c.changes)...).ask()
			if got := fmt.Sprintf("%+v", refused); (refused == nil) != (c.want == allowed) || (refused != nil && refused.Reason != c.want) {
				t.Errorf("got %s; want %q", got, c.want)
			}
		})
	}
}

func TestAReplayChangesNothingUnlessItCannotBeOne(t *testing.T) {
	repeated := func(s *scene) { s.Repeated = true }
	onTLS := state(func(s *v1alpha1.MachineState) { s.Scheme = v1alpha1.HTTPS })
	for name, c := range map[string]struct {
		changes  []change
		recorded bool
	}{
		"another path":           {[]change{askingFor("other")}, true},
		"that, repeated":         {[]change{askingFor("other"), repeated}, false},
		"that, on a node on TLS": {[]change{askingFor("other"), repeated, onTLS}, true},
		"the log taken off":      {[]change{loggedFor(0), repeated}, false},
		"another log":            {[]change{func(s *scene) { s.tpm.EventLog = []byte("junk") }, repeated}, false},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			if refused := s.apply(c.changes...).ask(); refused == nil || (len(refused.About) > 0) != c.recorded {
				t.Errorf("%+v", refused)
			}
		})
	}
	if s := newScene(t).apply(sendsLog, repeated, unlocks); s.own.State().EventLogSince != nil {
		t.Error("a log that a stranger may have added is held against the node")
	}
}
