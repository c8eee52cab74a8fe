package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Event is one measurement, in the form of the org.coreos.pcrs label.
type Event struct {
	// Name is the TCG event type.
	Name string `json:"name"`
	PCR  int32  `json:"pcr"`
	Hash Digest `json:"hash"`
	ID   string `json:"id"`
}

// PCR is a register's predicted value and the events that give it.
type PCR struct {
	ID     int32   `json:"id"`
	Value  Digest  `json:"value"`
	Events []Event `json:"events"`
	// Chain says in words which boot an alternative belongs to.
	Chain string `json:"chain,omitempty"`
}

// Chain is one way to boot, and the registers that it leaves.
type Chain struct {
	Name string
	PCRs []PCR
}

const application = "EV_EFI_BOOT_SERVICES_APPLICATION"

// upstreamEvents gives events their names and ids by position.
var upstreamEvents = map[int32][]Event{
	4: {
		{Name: "EV_EFI_ACTION", ID: "Pcr4EfiCall"}, {Name: "EV_SEPARATOR", ID: "Pcr4Separator"},
		{Name: application, ID: "Pcr4Shim"}, {Name: application, ID: "Pcr4Grub"}, {Name: application, ID: "Pcr4Vmlinuz"},
	},
	11: ipl("Pcr11Linux", "Pcr11LinuxContent", "Pcr11Osrel", "Pcr11OsrelContent", "Pcr11Cmdline", "Pcr11CmdlineContent",
		"Pcr11Initrd", "Pcr11InitrdContent", "Pcr11Uname", "Pcr11UnameContent", "Pcr11Sbat", "Pcr11SbatContent"),
	14: ipl("Pcr14MokList", "Pcr14MokListX", "Pcr14MokListTrusted"),
}

func ipl(ids ...string) []Event {
	events := make([]Event, len(ids))
	for i, id := range ids {
		events[i] = Event{Name: "EV_IPL", ID: id}
	}
	return events
}

// register names the digests by position. Any past the last name repeat it.
func register(id int32, digests []Digest) PCR {
	pcr := PCR{ID: id, Value: Replay(digests...), Events: make([]Event, len(digests))}
	names := upstreamEvents[id]
	for i, digest := range digests {
		if len(names) > 0 {
			pcr.Events[i] = names[min(i, len(names)-1)]
		}
		pcr.Events[i].PCR, pcr.Events[i].Hash = id, digest
	}
	return pcr
}

// GRUBApplications lists the sequences of programs that PCR 4 may hold when shim
// and GRUB start a kernel under Secure Boot. Fedora's GRUB has shim verify the
// kernel once and Debian's twice, and shim measures it each time.
func GRUBApplications(l v1alpha1.Loaders, k v1alpha1.Kernel) [][]Digest {
	return [][]Digest{{l.Shim, l.GRUB, k.Digest}, {l.Shim, l.GRUB, k.Digest, k.Digest}}
}

// PCR4Events puts the firmware's own two events before the programs.
func PCR4Events(applications []Digest) []Digest {
	return slices.Concat([]Digest{CallingEFIApplication, Separator}, applications)
}

// Chains lists every boot that the measurements allow, the most usual first.
func Chains(m *v1alpha1.Measurements, secureBoot bool) []Chain {
	var chains []Chain
	for _, l := range m.Loaders {
		add := func(name string, applications []Digest) {
			chain := Chain{Name: name, PCRs: []PCR{register(4, PCR4Events(applications))}}
			if len(l.MOK) > 0 {
				chain.PCRs = append(chain.PCRs, register(14, l.MOK))
			}
			chains = append(chains, chain)
		}
		if !secureBoot {
			add("shim, GRUB; Secure Boot off, so no kernel is measured", []Digest{l.Shim, l.GRUB})
			continue
		}
		for _, k := range m.Kernels {
			name := "shim, GRUB, kernel"
			if k.Version != "" {
				name += " " + k.Version
			}
			sequences := GRUBApplications(l, k)
			add(name, sequences[0])
			add(name+" measured twice", sequences[1])
		}
	}
	for _, v := range m.Verbatim {
		chain := Chain{Name: "as labelled"}
		for _, p := range v.PCRs {
			chain.PCRs = append(chain.PCRs, register(p.PCR, p.Events))
		}
		chains = append(chains, chain)
	}
	return chains
}
