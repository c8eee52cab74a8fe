package pin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

func TestVolumes(t *testing.T) {
	for typed, want := range map[string]string{
		"":                                  "[root=/dev/disk/by-partlabel/root,ext4]",
		"root=/dev/md/root,xfs data=/dev/b": "[root=/dev/md/root,xfs data=/dev/b,ext4]",
		"d=/dev/by-path/pci-0:1.0,none":     "[d=/dev/by-path/pci-0:1.0,none]",
		"root=sda":                          "absolute path",
		"root=/dev/../sda":                  "absolute path",
		"root=/dev/sda,zfs":                 "xfs, btrfs or none",
		"../x=/dev/sda":                     "lower-case name",
		"a=/dev/a b=/dev/a":                 "of another",
		strings.Repeat("a=/a ", 17):         "the limit is 16",
	} {
		if volumes, err := pin.ParseVolumes(strings.Fields(typed)); !strings.Contains(fmt.Sprint(volumes, err), want) {
			t.Errorf("%s: %v, %v", typed, volumes, err)
		}
	}
}

func FuzzParseVolumes(f *testing.F) {
	f.Add("root=/dev/sda,xfs")
	f.Fuzz(func(t *testing.T, typed string) {
		if volumes, err := pin.ParseVolumes([]string{typed}); err == nil {
			if again, err := pin.ParseVolumes([]string{volumes[0].String()}); !slices.Equal(again, volumes) {
				t.Fatal(volumes, again, err)
			}
		}
	})
}
