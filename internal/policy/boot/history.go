package boot

import (
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// FirstBootWindow is how long after its first proven boot a node may still run
// Ignition, which may unlock the disk more than once.
const FirstBootWindow = time.Hour

// Traits are what an approved boot has that one node may be allowed and another not.
type Traits struct {
	EventLog  bool
	FirstBoot bool
}

// History is what a Machine's past holds it to.
type History struct {
	// Logged is true once it has had its key on an event log, first at Since.
	Logged bool
	Since  time.Time
}

// HistoryOf reads it from the Machine. A time that does not parse counts as long ago.
func HistoryOf(m *v1alpha1.Machine) History {
	stamp, logged := m.Annotations[v1alpha1.EventLogSinceAnnotation]
	since, _ := time.Parse(time.RFC3339, strings.TrimSpace(stamp))
	return History{logged, since}
}

// Admit gives the refusal, if this node may not present an approved boot with these traits.
func (h History) Admit(t Traits, now time.Time) (refused Verdict, ok bool) {
	const reset = "remove the Machine's annotation " + v1alpha1.EventLogSinceAnnotation + "."
	switch {
	case h.Logged && !t.EventLog:
		return refuse(v1alpha1.ReasonEventLogRequired,
			"This node has attested with an event log before, and now sends none, so its initramfs and command line are hidden. "+
				"If you took tec-agent out of its image, %s", reset).near(nil), false
	case h.Logged && t.FirstBoot && now.Sub(h.Since) > FirstBootWindow:
		return refuse(v1alpha1.ReasonCommandLineNotAllowed,
			"The kernel command line has %q on a node that is already installed, and Ignition's config is not measured. "+
				"If you are installing it again, %s", firstBootArgument, reset).near(nil), false
	}
	return Verdict{}, true
}
