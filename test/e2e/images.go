package e2e

import (
	"sync"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// GoodBoot is the boot that NewFleet approves and that new nodes make.
var GoodBoot = fixture.MadeUpBoot("a", "a")

// Labelled pushes an image that has a label for the boot and no files, and returns its reference.
func Labelled(boot fixture.Boot) string {
	return Registry.Push("labelled", fixture.Labelled(fixture.Image(), boot.Label("events")))
}

// DebianImage pushes an image with Debian's real boot files, and returns its reference.
var DebianImage = sync.OnceValue(func() string {
	return Registry.Push("debian", fixture.Debian().Image(fixture.Debian().Kernel))
})

// DebianLog is the event log of a boot of DebianImage.
func DebianLog() fixture.Log {
	d := fixture.Debian()
	return d.Log(d.Kernel, fixture.Initramfs(d.Kernel))
}
