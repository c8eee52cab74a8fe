package boot

import (
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Event is one measurement, in the form of the org.coreos.pcrs label.
type Event struct {
	// Name is the TCG event type.
	Name string `json:"name"`
	PCR  int32  `json:"pcr"`
	Hash Digest `json:"hash"`
	// ID is upstream's name for it, where upstream has one.
	ID string `json:"id"`
	// What names it for people.
	What string `json:"-"`
}

const (
	ipl       = "EV_IPL"
	separator = "EV_SEPARATOR"
	shimID    = "Pcr4Shim"
)

// Digests are the events' hashes.
func Digests(events []Event) []Digest {
	digests := make([]Digest, len(events))
	for i, event := range events {
		digests[i] = event.Hash
	}
	return digests
}

// Preamble is what firmware usually measures into PCR 4 before the first program.
var Preamble = []Event{
	{Name: "EV_EFI_ACTION", PCR: 4, Hash: CallingEFIApplication, ID: "Pcr4EfiCall", What: "boot option"},
	{Name: separator, PCR: 4, Hash: Separator, ID: "Pcr4Separator", What: "separator"},
}

// IsMarker reports whether a digest in PCR 4 is one of the firmware's fixed texts.
func IsMarker(d Digest) bool {
	return d == CallingEFIApplication || d == ReturningFromEFI || d == Separator
}

func program(id, what string, digest Digest) Event {
	return Event{Name: "EV_EFI_BOOT_SERVICES_APPLICATION", PCR: 4, Hash: digest, ID: id, What: what}
}

// LoaderEvents are a set of loaders in PCR 4.
func LoaderEvents(l v1alpha1.Loaders) []Event {
	return slices.DeleteFunc([]Event{
		program(shimID, "shim", l.Shim), program("Pcr4Grub", "GRUB", l.GRUB), program("Pcr4SystemdBoot", "systemd-boot", l.SystemdBoot),
	}, func(e Event) bool { return e.Hash == "" })
}

// Route is one way from the firmware to a kernel: loaders, which may be none, and
// either a kernel or a UKI.
type Route struct {
	Loaders v1alpha1.Loaders
	Kernel  *v1alpha1.Kernel
	UKI     *v1alpha1.UKI
}

// Routes lists every route within one set of measurements, the most usual first.
func Routes(m *v1alpha1.Measurements) []Route {
	var routes, chainloaded []Route
	for _, l := range append(slices.Clip(m.Loaders), v1alpha1.Loaders{}) {
		for _, r := range RoutesFrom(l, m) {
			if r.Chainloads() {
				chainloaded = append(chainloaded, r)
			} else {
				routes = append(routes, r)
			}
		}
	}
	return append(routes, chainloaded...)
}

// RoutesFrom lists what a set of loaders can start of an image.
func RoutesFrom(l v1alpha1.Loaders, m *v1alpha1.Measurements) (routes []Route) {
	if l.GRUB != "" {
		for i := range m.Kernels {
			routes = append(routes, Route{Loaders: l, Kernel: &m.Kernels[i]})
		}
	}
	for i := range m.UKIs {
		routes = append(routes, Route{Loaders: l, UKI: &m.UKIs[i]})
	}
	return routes
}

// Chainloads reports whether GRUB starts a UKI.
func (r Route) Chainloads() bool { return r.UKI != nil && r.Loaders.GRUB != "" }

// Programs are the files that run, each once.
func (r Route) Programs() []Event {
	if r.UKI != nil {
		return append(LoaderEvents(r.Loaders), program("Pcr4Uki", strings.TrimSpace("UKI "+r.UKI.Name), r.UKI.Digest))
	}
	return append(LoaderEvents(r.Loaders), program("Pcr4Vmlinuz", strings.TrimSpace("kernel "+r.Kernel.Version), r.Kernel.Digest))
}

// Sequences lists what PCR 4 may hold after the preamble.
//
// shim measures a program each time that it is asked to verify it, which Fedora's
// GRUB does once and Debian's twice. A UKI's own kernel follows the UKI where the
// stub has the firmware load it, as it does with Secure Boot off.
func (r Route) Sequences() [][]Event {
	once := r.Programs()
	sequences := [][]Event{once}
	if r.Loaders.Shim != "" && len(once) > 2 {
		sequences = append(sequences, append(slices.Clip(once), once[len(once)-1]))
	}
	sequences = r.thenAddOns(sequences)
	// Behind GRUB that takes Secure Boot to be off, and the kernel could be the one that was chainloaded.
	if r.UKI != nil && r.UKI.Kernel != "" && !r.Chainloads() {
		for _, s := range sequences {
			sequences = append(sequences, append(slices.Clip(s), program("Pcr4Vmlinuz", "the UKI's kernel", r.UKI.Kernel)))
		}
	}
	return sequences
}

// Describe lists programs in words.
func Describe(programs []Event) string {
	names := make([]string, len(programs))
	for i, p := range programs {
		names[i] = p.What
	}
	return strings.Join(names, ", ")
}
