//go:build bench

package bench

import (
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/mlkem"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func readClock(id int32) time.Duration {
	var now unix.Timespec
	fixture.Check(unix.ClockGettime(id, &now))
	return time.Duration(now.Nano())
}

// cpu is the time that the processes have had, in the kernel too, to the nanosecond.
func cpu(processes ...*harness.Process) (total time.Duration) {
	for _, p := range processes {
		total += readClock(^int32(p.PID())<<3 | 2) // as clock_getcpuclockid makes it
	}
	return total
}

func procField(p *harness.Process, file, name string) float64 {
	return must(readProc(p.PID(), file, name))
}

func readProc(pid int, file, name string) (value float64, err error) {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err == nil {
		_, rest, _ := strings.Cut(string(content), "\n"+name+":")
		_, err = fmt.Sscan(rest, &value)
	}
	return value, err
}

// peakMiB is the most memory that it has had resident, its program's pages included.
func peakMiB(p *harness.Process) float64 { return procField(p, "status", "VmHWM") / 1024 }

// settle waits until the processes have done what earlier work left them to do.
func settle(processes ...*harness.Process) {
	const look = 100 * time.Millisecond
	for quiet, start := 0, time.Now(); quiet < 2; quiet++ {
		if time.Since(start) > time.Duration(patience) {
			panic("the programs never went idle")
		}
		before := cpu(processes...)
		if time.Sleep(look); cpu(processes...)-before > look/100 {
			quiet = -1
		}
	}
}

// stockCryptography is what no unlock can do without: verifying the quote, and encrypting to the session's key.
var stockCryptography = sync.OnceValue(func() func() {
	key, digest := fixture.NewSoftTPM(nil).Key, fixture.Sum("a quote")
	signature := must(rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:]))
	node := must(ecdh.P256().GenerateKey(rand.Reader)).PublicKey()
	return func() {
		fixture.Check(rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, digest[:], signature))
		must(must(ecdh.P256().GenerateKey(rand.Reader)).ECDH(node))
	}
})

// defaultCryptography adds the server's half of a TLS handshake with X25519MLKEM768, and the replay of the log.
func defaultCryptography(log fixture.Log) func() {
	stock, signer, digest := stockCryptography(), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), fixture.Sum("a handshake")
	classic, lattice := must(ecdh.X25519().GenerateKey(rand.Reader)).PublicKey(), must(mlkem.GenerateKey768()).EncapsulationKey().Bytes()
	return func() {
		stock()
		must(must(ecdh.X25519().GenerateKey(rand.Reader)).ECDH(classic))
		must(mlkem.NewEncapsulationKey768(lattice)).Encapsulate()
		must(ecdsa.SignASN1(rand.Reader, signer, digest[:]))
		var extended [2 * sha256.Size]byte
		for range log {
			sum := sha256.Sum256(extended[:])
			copy(extended[:], sum[:])
		}
	}
}

// timed measures the CPU time of such work.
func timed(work func()) cost {
	const times = 300
	runtime.GC() // or this thread would be made to help with it
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := readClock(unix.CLOCK_THREAD_CPUTIME_ID)
	for range times {
		work()
	}
	return cost{readClock(unix.CLOCK_THREAD_CPUTIME_ID) - start, times}
}

// cost is CPU time for a number of nodes.
type cost struct {
	spent time.Duration
	nodes int
}

func (c *cost) add(other cost) { c.spent, c.nodes = c.spent+other.spent, c.nodes+other.nodes }
func (c cost) ms() float64     { return ms(c.spent) / float64(c.nodes) }

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func percentile(samples []time.Duration, p float64) float64 {
	return ms(slices.Sorted(slices.Values(samples))[int(math.Ceil(p/100*float64(len(samples))))-1])
}

// A time or a size that misses its target is shown and fails nothing, since it depends on
// the machine. A count fails the run, as does a node that does not get its key.

func countAtMost(b *testing.B, what string, value, limit float64) {
	if atMost(what, value, "", limit); value > limit {
		b.Error(what, "is over its limit")
	}
}

func show(what string, value float64, unit string) { line(what, value, unit, "") }

func atMost(what string, value float64, unit string, limit float64) {
	line(what, value, unit, verdict(value <= limit, "at most", limit))
}

func atLeast(what string, value float64, unit string, limit float64) {
	line(what, value, unit, verdict(value >= limit, "at least", limit))
}

func verdict(met bool, bound string, limit float64) string {
	if met {
		return fmt.Sprintf("met: %s %.4g", bound, limit)
	}
	return fmt.Sprintf("MISSED: %s %.4g", bound, limit)
}

func line(what string, value float64, unit, note string) {
	fmt.Printf("  %-64s %9.3f %-4s %s\n", what, value, unit, note)
}
