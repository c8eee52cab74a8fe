package e2e

import (
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// trustee-attester v0.21 asks for resource//default/ID/root, and follows redirects.
func TestBrokerServesAPathWithADoubledSlash(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	want, c := e.unlocks(n), e.client(e.brokerURL)
	c.HTTP.CheckRedirect = nil
	s, answer := e.challenged(c, n)
	e.must(s.Attest(e.ctx, answer))
	if key, err := s.Key(e.ctx, "/"+kbs.ResourcePath(n.id)); err != nil || key.Checksum() != want.Checksum() {
		t.Fatal("it did not get its key:", err)
	}
}
