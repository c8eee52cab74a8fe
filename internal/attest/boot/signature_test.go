package boot

import (
	"bytes"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
)

func FuzzSignerChains(f *testing.F) {
	grub := fixture.Debian().GRUB
	f.Add(fixture.Must(Scan(bytes.NewReader(grub), int64(len(grub)))).pe.signatures)
	f.Fuzz(func(t *testing.T, table []byte) {
		for _, chain := range signerChains(table) {
			for _, certificate := range chain {
				if !bytes.Contains(table, certificate.Raw) {
					t.Fatal("a certificate came from nowhere")
				}
			}
		}
	})
}
