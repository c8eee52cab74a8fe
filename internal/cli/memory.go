package cli

import (
	"os"
	"runtime/debug"
	"sync"
)

// ballast is never touched, so it takes no memory. The collector counts it all the same, and so runs
// less often on a small heap. Without it the benchmark's unlock costs a fifth more, and more still with TLS.
var ballast []byte //nolint:unused // it only has to exist

// tuneCollector is for a program that holds a fleet. By default Go lets the heap double between
// collections, which wastes memory on a large one and time on a small one. This lets it grow by
// a third and 8 MiB. GOGC turns it off.
var tuneCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 24<<20)
		debug.SetGCPercent(33)
	}
})
