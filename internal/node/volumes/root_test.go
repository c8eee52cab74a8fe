package volumes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

func TestARootPassesOnlyAsItsCommandLineSays(t *testing.T) {
	volume := block(t.TempDir())
	own, foreign, memory := mount{"own", "ext4", volume}, mount{"foreign", "ext4", block(t.TempDir())}, mount{source: "tmpfs", kind: "tmpfs"}
	for name, c := range map[string]struct {
		kind    cmdline.Kind
		early   bool
		root    mount
		refusal string
	}{
		"its own":                           {root: own},
		"another":                           {root: foreign, refusal: "not on a volume"},
		"in memory":                         {root: memory, refusal: "not on a volume"},
		"its own, where a hash is named":    {cmdline.RootHash, false, own, "not verified by roothash="},
		"composefs on another":              {cmdline.Composefs, false, foreign, "not on a volume"},
		"in memory, with /usr to come":      {cmdline.UsrHash, true, memory, ""},
		"its own, with /usr to come":        {cmdline.UsrHash, true, own, ""},
		"another, with /usr to come":        {cmdline.UsrHash, true, foreign, "not on a volume"},
		"in memory, with no /usr after all": {cmdline.UsrHash, false, memory, "nothing is mounted"},
	} {
		err := Check{Root: t.TempDir(), Early: c.early, Verified: cmdline.Root{Kind: c.kind, Digest: "00"}}.root(t.Context(), c.root, []block{volume})
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v; want %q", name, err, c.refusal)
		}
	}
}
