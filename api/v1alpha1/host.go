package v1alpha1

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Host says which server a Machine is. Nothing verifies it, and no verdict rests on it.
//
// +structType=atomic
type Host struct {
	// Where its last request came from. Behind NAT or a proxy, that is theirs.
	// +optional
	Address string `json:"address,omitempty"`

	// What the node says of itself.
	// +optional
	Claims HostClaims `json:"claims,omitzero"`
}

// HostClaims are the node's own word. Only tec-agent sends any.
type HostClaims struct {
	// Its hostname.
	// +optional
	Hostname string `json:"hostname,omitempty"`

	// Its serial number, from DMI.
	// +optional
	Serial string `json:"serial,omitempty"`

	// Its system UUID, from DMI.
	// +optional
	UUID string `json:"uuid,omitempty"`

	// The addresses of its network cards.
	// +optional
	// +listType=atomic
	MACs []string `json:"macs,omitempty"`

	// The URLs of the brokers that its disk names.
	// +optional
	// +listType=atomic
	Brokers []string `json:"brokers,omitempty"`
}

// Answers reports whether a person who typed this may mean the Machine: by its name, id or Node, or by its host.
func (m *Machine) Answers(typed string) bool {
	h, typed := m.Status.Host, strings.TrimSpace(typed)
	short, _, _ := strings.Cut(h.Claims.Hostname, ".")
	return typed != "" && (slices.Contains(h.Claims.MACs, strings.ToLower(strings.ReplaceAll(typed, "-", ":"))) ||
		slices.ContainsFunc([]string{m.Name, m.Spec.ID, m.State().Node, h.Address, h.Claims.Hostname, short, h.Claims.Serial, h.Claims.UUID}, func(name string) bool {
			return strings.EqualFold(name, typed)
		}))
}

// Title names a Machine for a person: with the hostname and serial number that it claims.
func (m *Machine) Title() string {
	if claims := strings.TrimSpace(m.Status.Host.Claims.Hostname + " " + m.Status.Host.Claims.Serial); claims != "" {
		return m.Name + " (" + claims + ")"
	}
	return m.Name
}

// RecentBoot is one boot's outcome.
type RecentBoot struct {
	// When the node first had it.
	Time metav1.Time `json:"time"`

	// Tells this boot from the TPM's others.
	// +optional
	ID BootID `json:"id,omitempty"`

	// KeyReleased, or why not.
	Reason Reason `json:"reason"`

	// The ApprovedImage that it got its key by.
	// +optional
	Image string `json:"image,omitempty"`
}
