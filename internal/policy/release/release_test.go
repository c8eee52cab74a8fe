package release_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

var (
	unknownKey = denied(v1alpha1.ReasonAKNotApproved, "is not approved for any Machine", "")
	keyGone    = denied(v1alpha1.ReasonAKNotApproved, "its AttestationKey is gone", "own")
	tpmBanned  = denied(v1alpha1.ReasonEKBanned, string(ownEK), "own")
	needsVTPM  = denied(v1alpha1.ReasonVTPMRequired, "bound to a confidential VM's vTPM", "")
	needsLog   = denied(v1alpha1.ReasonEventLogRequired, "tec reset --event-log own", "own")
	installed  = denied(v1alpha1.ReasonCommandLineNotAllowed, "already installed", "own")
	foreign    = denied(v1alpha1.ReasonForeignKeyRequested, "not bound to its TPM", "own")
	notItsVTPM = early(denied(v1alpha1.ReasonVTPMNotBound, "tec approve --vtpm", ""))
	keyLost    = no{kind: kbs.Unavailable, reason: v1alpha1.ReasonKeyUnavailable, words: "does not hold this Machine's key", about: "own"}
)

func TestAttestRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    no
		// judged is true if the boot is read, which a stranger's must not be.
		judged bool
	}{
		"another session's answer":          {changes: []change{func(s *scene) { s.Session.Nonce = "another" }}, want: no{kind: kbs.AttestationError, words: "another session's"}},
		"a key that is not bound":           {changes: []change{unbound}, want: early(unknownKey)},
		"a Machine bound to another key":    {changes: []change{rebound}, want: early(unknownKey)},
		"a key that has just been replaced": {changes: []change{replaced}, want: early(unknownKey)},
		"a Machine that is being deleted":   {changes: []change{deleted}, want: early(unknownKey)},
		"a stranger, whatever it booted":    {changes: []change{unbound, otherBoot}, want: early(unknownKey)},
		"a deleted AttestationKey":          {changes: []change{unregistered}, want: keyGone},
		"an AttestationKey not seen yet":    {changes: []change{unregistered, pending}, want: early(keyGone)},
		"a banned TPM":                      {changes: []change{banned}, want: tpmBanned},
		"a banned TPM with no key object":   {changes: []change{banned, unregistered}, want: tpmBanned},
		"the pin's key, beside a vTPM":      {changes: []change{vtpm(otherKey)}, want: early(needsVTPM)},
		"the pin's key, after a revocation": {changes: []change{vtpm("none")}, want: early(needsVTPM)},
		"a vTPM's key with no report":       {changes: []change{unbound, vtpm(ownKey())}, want: early(unknownKey)},

		"an unapproved boot":               {[]change{otherBoot}, denied(v1alpha1.ReasonBootNotApproved, "", "own"), true},
		"that, on each of its Machines":    {[]change{otherBoot, beside("again", ownKey()), beside("other", otherKey)}, denied(v1alpha1.ReasonBootNotApproved, "", "again own"), true},
		"that, by a stranger's vTPM":       {[]change{otherBoot, inVM, pending}, denied(v1alpha1.ReasonBootNotApproved, "", ""), true},
		"that, by its own vTPM":            {[]change{otherBoot, inVM, vtpm(ownKey())}, denied(v1alpha1.ReasonBootNotApproved, "", "own"), true},
		"a log withheld":                   {[]change{loggedFor(0)}, needsLog, true},
		"Ignition on an installed machine": {[]change{runsIgnition, loggedFor(2 * time.Hour)}, installed, true},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			session, booted, refused := s.apply(c.changes...).attest()
			if c.want.check(t, refused); session != (release.Session{}) || (booted != nil) != c.judged {
				t.Errorf("it gives the session %+v and the boot %+v", session, booted)
			}
		})
	}
}

func TestAttestingDoesNotExtendASession(t *testing.T) {
	s := newScene(t)
	before := s.Session
	s.Now = now.Add(time.Minute)
	if after := s.attested().Session; before.AK() != "" || after.AK() != ownKey() || after.Expires != before.Expires {
		t.Errorf("%+v became %+v", before, after)
	}
}

func TestDecideRefuses(t *testing.T) {
	withdrawn := denied("", "attest again", "")
	// A node goes on to its old slot after this one, so it must not get it for the only key that it has.
	nextLost := no{kbs.Retired, keyLost.reason, "does not have key 1 of own", "own", false}
	confirmed := func(s *scene) { s.own.SetState(v1alpha1.MachineState{ConfirmedKeyGeneration: 1}) }
	// halfUpdated has the boot rest on two images: the loaders' and then the kernel's.
	halfUpdated := func(s *scene) {
		kernel := imageOf("A")
		kernel.Name, kernel.Measurements.Loaders, s.images[0].Measurements.Kernels = "kernel", nil, nil
		s.images = append(s.images, kernel)
	}
	for name, c := range map[string]struct {
		// before is how things stand as it attests, and after is what changes until it asks.
		before, after []change
		want          no
	}{
		"a session that has not attested": {nil, []change{func(s *scene) { s.Session = release.Session{Nonce: nonce} }}, no{kind: kbs.TokenNotFound, words: "has not attested"}},

		"another node's key":                 {nil, []change{beside("other", otherKey), askingFor("other")}, foreign},
		"a key that does not exist":          {nil, []change{askingFor("other")}, foreign},
		"no id at all":                       {nil, []change{askingFor("")}, foreign},
		"a Machine that is only open":        {nil, []change{beside("again", ownKey()), unbound, pending}, early(denied(foreign.reason, foreign.words, "again"))},
		"a deleted AttestationKey":           {nil, []change{unregistered}, keyGone},
		"that, while it has another Machine": {nil, []change{unregistered, beside("again", ownKey())}, keyGone},
		"that, asking for another key":       {nil, []change{unregistered, askingFor("other")}, unknownKey},
		"a ban":                              {nil, []change{banned}, tpmBanned},
		"a new binding":                      {nil, []change{rebound}, unknownKey},
		"an administrator's other choice":    {nil, []change{replaced}, unknownKey},
		"a deleted Machine":                  {nil, []change{deleted}, unknownKey},
		"a vTPM that has taken its place":    {nil, []change{vtpm(otherKey)}, needsVTPM},
		"a vTPM that has its very key":       {nil, []change{vtpm(ownKey())}, needsVTPM},

		"a vTPM with the registered key":     {[]change{inVM}, nil, notItsVTPM},
		"a vTPM, for no Machine":             {[]change{inVM}, []change{askingFor("other")}, notItsVTPM},
		"a vTPM that lost the race":          {[]change{inVM, pending}, []change{vtpm(otherKey)}, notItsVTPM},
		"a revoked vTPM":                     {[]change{inVM, vtpm(ownKey())}, []change{vtpm("none"), openFor(time.Hour)}, notItsVTPM},
		"a vTPM of a deleted Machine":        {[]change{inVM, vtpm(ownKey())}, []change{deleted}, notItsVTPM},
		"a vTPM after its window":            {[]change{inVM, openFor(0)}, nil, notItsVTPM},
		"a vTPM in manual enrolment":         {[]change{inVM, pending}, []change{func(s *scene) { s.Mode = v1alpha1.EnrollManual }}, notItsVTPM},
		"a vTPM, for another node's key":     {[]change{inVM, vtpm(ownKey())}, []change{beside("other", otherKey), askingFor("other")}, early(denied(foreign.reason, notItsVTPM.words, "own"))},
		"a stranger's vTPM, for a lost key":  {[]change{inVM, pending}, []change{secretLost}, no{kbs.Unavailable, keyLost.reason, keyLost.words, "", true}},
		"a stranger's vTPM that has no log":  {[]change{inVM, openFor(time.Hour), loggedFor(0)}, nil, denied(needsLog.reason, needsLog.words, "")},
		"a Secret that is gone":              {nil, []change{secretLost}, keyLost},
		"a Secret with another key":          {nil, []change{secretWrong}, keyLost},
		"a Secret that is not on record":     {nil, []change{keyless}, keyLost},
		"an empty record and no Secret":      {nil, []change{secretLost, func(s *scene) { s.own.Status.Key.Checksum = "" }}, keyLost},
		"a key not made yet":                 {nil, []change{keyless, pending}, no{kbs.Unavailable, keyLost.reason, "not yet made", "own", true}},
		"a generation that was never staged": {nil, []change{func(s *scene) { s.Generation = 1 }}, nextLost},
		"a staged key that is lost":          {nil, []change{staged, secretLost}, nextLost},
		"a staged key in a changed Secret":   {nil, []change{staged, secretWrong}, nextLost},
		"a confirmed key that is lost":       {nil, []change{staged, confirmed, secretLost}, keyLost},
		"a staged key in the wrong Secret":   {nil, []change{staged, func(s *scene) { s.Generation = 0 }}, keyLost},
		"a retired key":                      {nil, []change{func(s *scene) { s.own.Status.Key.Generation = 1 }}, no{kind: kbs.Retired, words: "retired key 0 of own"}},

		"a withdrawn image":                {nil, []change{func(s *scene) { s.images = nil }}, withdrawn},
		"withdrawn loaders":                {[]change{halfUpdated}, []change{func(s *scene) { s.images = s.images[1:] }}, withdrawn},
		"a withdrawn kernel":               {[]change{halfUpdated}, []change{func(s *scene) { s.images = s.images[:1] }}, withdrawn},
		"an image approved anew":           {nil, []change{func(s *scene) { s.images[0].UID = "new" }}, withdrawn},
		"a changed boot policy":            {nil, []change{func(s *scene) { s.rules.RequireEventLog = new(true) }}, withdrawn},
		"a log that was sent since":        {nil, []change{loggedFor(0)}, needsLog},
		"a log withheld, on two Machines":  {[]change{loggedFor(0), beside("again", ownKey())}, nil, needsLog},
		"Ignition on an installed machine": {[]change{runsIgnition}, []change{loggedFor(2 * time.Hour)}, installed},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			g, refused := release.Decide(s.apply(c.before...).attested().apply(c.after...).gather())
			if c.want.check(t, refused); g != nil {
				t.Error("a refusal comes with a grant")
			}
		})
	}
}

func TestARefusalDoesNotShowWhetherAMachineExists(t *testing.T) {
	for _, asker := range [][]change{nil, {inVM}, {inVM, vtpm(ownKey())}} {
		s := newScene(t).apply(asker...).attested().apply(askingFor("other"))
		_, absent := release.Decide(s.gather())
		_, present := release.Decide(s.apply(beside("other", otherKey)).gather())
		if absent == nil || !equality.Semantic.DeepEqual(absent, present) {
			t.Errorf("%+v, but with that Machine %+v", absent, present)
		}
	}
}

func TestAGrantHasTheNodesOwnKeyAndRecordsWhatItProved(t *testing.T) {
	type recorded = v1alpha1.MachineState
	itsVTPM := v1alpha1.VTPMKey(ownKey())
	namesake := func(s *scene) {
		twin := machine("twin", ownKey())
		twin.Spec.ID, twin.Status.Key = "own", nil
		s.others = append(s.others, twin)
	}
	for name, c := range map[string]struct {
		changes []change
		confirm bool
		// want is nil if nothing is to be written.
		want *recorded
	}{
		"a reboot":                           {},
		"the administrator's choice":         {changes: []change{func(s *scene) { s.own.Spec.AttestationKeyFingerprint = ownKey() }}},
		"a TPM that was enrolled again":      {changes: []change{beside("again", ownKey())}},
		"a namesake that has no key":         {changes: []change{namesake}},
		"a ban on another TPM":               {changes: []change{banned, func(s *scene) { s.own.Status.Binding.EK = otherKey }}},
		"a TPM, in a window for a vTPM":      {changes: []change{openFor(time.Hour)}},
		"a first release":                    {changes: []change{pending}, want: &recorded{}},
		"a first log":                        {changes: []change{sendsLog}, want: &recorded{EventLogSince: ago(0)}},
		"a later log":                        {changes: []change{sendsLog, loggedFor(48 * time.Hour)}},
		"a new Machine's vTPM":               {changes: []change{inVM, pending}, want: &recorded{VTPM: itsVTPM}},
		"a vTPM in a window":                 {changes: []change{inVM, openFor(time.Hour)}, want: &recorded{VTPM: itsVTPM}},
		"a bound vTPM":                       {changes: []change{inVM, vtpm(ownKey()), unbound, unregistered}},
		"a staged key":                       {changes: []change{staged}},
		"its confirmation":                   {changes: []change{staged}, confirm: true, want: &recorded{ConfirmedKeyGeneration: 1}},
		"a confirmation with nothing staged": {confirm: true},
		"a confirmation of the old key":      {changes: []change{func(s *scene) { s.own.Status.NextKey = &v1alpha1.KeyRecord{Generation: 1} }}, confirm: true},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			// The record of the boot itself has its own test.
			s.apply(c.changes...)
			proven := newScene(t)
			proven.tpm = s.tpm
			if proven.apply(unlocks); c.want != nil {
				want := *c.want
				c.want, want.Proven = &want, proven.own.State().Proven
			}
			before := s.apply(state(func(s *v1alpha1.MachineState) { s.Proven = proven.own.State().Proven })).own.DeepCopy()
			g, refused := release.Decide(s.attested().gather())
			if refused != nil {
				t.Fatalf("%+v", refused)
			} else if c.confirm {
				g.Confirm("")
			}
			if g.Machine != s.own.Machine || g.Key.Checksum() != s.own.Stored.Checksum() || g.Generation != s.Generation ||
				g.Recipient != recipient || g.Image.Name != "A" || g.LoaderImage.Name != "A" {
				t.Errorf("%+v", g)
			}
			record := g.Record()
			if !equality.Semantic.DeepEqual(before, s.own.Machine) {
				t.Error("the caller's Machine was changed")
			}
			if (record == nil) != (c.want == nil) {
				t.Fatalf("it records %+v; want %+v", record, c.want)
			} else if record == nil {
				return
			}
			if record.Pending() || record.Migrated() != before.Migrated() || !equality.Semantic.DeepEqual(record.State(), *c.want) {
				t.Errorf("it records %+v; want %+v", record, c.want)
			}
			s.own.Machine = record
			if again, refused := release.Decide(s.gather()); refused != nil || again.Record() != nil {
				t.Errorf("once that is stored it is refused, or writes again: %+v", refused)
			}
		})
	}
}

func TestATrusteeHoldsOnlyWhatTheBrokerWouldRelease(t *testing.T) {
	rotated := func(s *scene) { s.own.Status.Key.Generation = 1 }
	for name, c := range map[string]struct {
		changes []change
		waive   bool
		want    v1alpha1.Reason
	}{
		"a stock node":                    {},
		"a rotated key":                   {changes: []change{rotated}},
		"a Machine that can expire":       {changes: []change{pending}, want: release.ReasonStillPending},
		"a Secret that is gone":           {changes: []change{secretLost}, want: v1alpha1.ReasonKeyUnavailable},
		"a Secret with another key":       {changes: []change{secretWrong}, want: v1alpha1.ReasonKeyUnavailable},
		"a Secret that is not on record":  {changes: []change{keyless}, want: v1alpha1.ReasonKeyUnavailable},
		"a staged key":                    {changes: []change{staged}, want: v1alpha1.ReasonKeyUnavailable},
		"a vTPM":                          {changes: []change{vtpm(ownKey())}, want: v1alpha1.ReasonVTPMRequired},
		"a revoked vTPM":                  {changes: []change{vtpm("none")}, waive: true, want: v1alpha1.ReasonVTPMRequired},
		"no binding":                      {changes: []change{unbound}, want: v1alpha1.ReasonAKNotApproved},
		"a deleted AttestationKey":        {changes: []change{unregistered}, want: v1alpha1.ReasonAKNotApproved},
		"a ban":                           {changes: []change{banned}, waive: true, want: v1alpha1.ReasonAKNotApproved},
		"an administrator's other choice": {changes: []change{replaced}, want: v1alpha1.ReasonAKNotApproved},
		"a deleted Machine":               {changes: []change{deleted}, want: v1alpha1.ReasonAKNotApproved},
		"a revoked Machine":               {changes: []change{state(func(s *v1alpha1.MachineState) { s.Revoked = true })}, want: v1alpha1.ReasonAKNotApproved},
		"a new Machine, made by hand":     {changes: []change{state(func(s *v1alpha1.MachineState) { s.New = true })}, want: release.ReasonStillPending},
		"a node that has sent a log":      {changes: []change{loggedFor(0)}, want: v1alpha1.ReasonEventLogRequired},
		"that, with the log waived":       {changes: []change{loggedFor(0)}, waive: true},
	} {
		inEachFormat(t, name, func(t *testing.T, s *scene) {
			s.apply(c.changes...)
			if got := release.ForTrustee(*s.own, s.Banned, c.waive); got != c.want {
				t.Errorf("got %q; want %q", got, c.want)
			}
		})
	}
}

func TestAPolicyThatTrusteeCannotEnforceIsNamed(t *testing.T) {
	for setting, spec := range map[string]v1alpha1.BootPolicy{
		"": {}, "requireConfidentialVM": {RequireConfidentialVM: true}, "requireEventLog": {RequireEventLog: new(true)},
	} {
		if got := release.BeyondTrustee(spec); (got == "") != (setting == "") || !strings.Contains(got, setting) {
			t.Errorf("got %q; want it to name %q", got, setting)
		}
	}
}
