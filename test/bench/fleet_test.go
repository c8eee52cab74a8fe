//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const manyImages = 50

// BenchmarkFleet follows a small fleet and a large one through their lives. Whatever is
// compared takes turns, so that a machine whose speed wanders treats each alike.
func BenchmarkFleet(b *testing.B) {
	small := newSite(b, "small").install(1, v1alpha1.BuiltinBroker)
	large := newSite(b, "large").backingUp().install(manyImages, v1alpha1.BuiltinBroker)
	enrolment(small, large)
	unlocks(small, large)
	small.checkKeys()
	large.checkKeys()
	large.sendLogs()
	automaticBackup(large)
	restart(large)
	idleEnrolment(large)
	changedOutcome(large)
	revocation(large)
}

func enrolment(small, large *site) {
	fmt.Println("As the large fleet grows: nodes, CPU per enrolment and per unlock in times the cryptography, peak MiB of broker and operator")
	var made requests
	var wall time.Duration
	var first, last cost
	rebooting := &reboots{site: large, at: large.broker, keepAlive: true}
	backups, earlier := 0, large.awaitBackup()
	for len(large.nodes) < *largeSize {
		counted, isLast := large.audit(), len(large.nodes)+*smallSize >= *largeSize
		const turns = 5
		var baseline time.Duration
		last = cost{}
		for range turns {
			spent, took := large.grow(*smallSize / turns)
			last.add(spent)
			wall, baseline = wall+took, baseline+cryptography()
			if isLast {
				spent, _ := small.grow(*smallSize / turns)
				first.add(spent)
			}
		}
		backups = large.awaitBackup() - earlier
		n := counted()
		made.writes, made.gets, made.lists = made.writes+n.writes, made.gets+n.gets, made.lists+n.lists
		made.watches, made.shared = made.watches+n.watches, made.shared+n.shared
		unlock, unit := rebooting.round(), ms(baseline)/turns
		fmt.Printf("  %5d %7.1f %5.2f %5.0f %5.0f\n", len(large.nodes), last.ms()/unit, unlock.ms()/unit, peakMiB(large.broker.Process), peakMiB(large.operator))
	}
	nodes := float64(len(large.nodes))
	fmt.Println("Enrolment to first key")
	if made.writes < len(large.nodes) {
		large.b.Fatal("the audit log does not show the enrolments")
	}
	countAtMost(large.b, "API writes per node", float64(made.writes-made.shared)/nodes, 10.01) // a few lose a race
	countAtMost(large.b, "API writes to the cluster object, beside one for each backup", float64(made.shared-backups), 2)
	show("Automatic backups", float64(backups), "")
	countAtMost(large.b, "API lists", float64(made.lists), 0)
	countAtMost(large.b, "API gets per node, beside one for each backup", float64(made.gets-backups)/nodes, 14.5)
	show("API watches per node", float64(made.watches)/nodes, "")
	show("CPU per node, all four programs, small fleet", first.ms(), "ms")
	atMost("The large fleet's last nodes, against that", last.ms()/first.ms(), "x", 1.2)
	show("Nodes a second", nodes/wall.Seconds(), "")
}

func unlocks(small, large *site) {
	debian := fixture.Debian()
	logging := newSite(small.b, "logging").install(1, v1alpha1.BuiltinBroker)
	logging.log = debian.Log(debian.Kernel, fixture.Initramfs(debian.Kernel))
	logging.grow(*smallSize)
	logging.checkKeys()

	plain := &reboots{site: small, at: small.broker, keepAlive: true}
	reconnecting := &reboots{site: small, at: small.broker}
	secure := &reboots{site: small, at: small.serve(component.Broker, true), keepAlive: true}
	logged := &reboots{site: logging, at: logging.broker, keepAlive: true}
	many := &reboots{site: large, at: large.broker, keepAlive: true}
	kinds := []*reboots{plain, many, reconnecting, secure, logged}
	trustee := trusteeReboots(small.b)
	if trustee != nil {
		kinds = append(kinds, trustee)
	}

	overdue, counted := large.overdue(), large.audit()
	var baseline cost
	for range *rounds {
		for _, kind := range kinds {
			baseline.add(cost{cryptography(), 1})
			kind.round()
		}
	}
	made := counted()

	base := plain.total.ms()
	fmt.Println("Unlock")
	show("The cryptography", baseline.ms(), "ms")
	show("The broker's CPU, stock evidence, small fleet", base, "ms")
	atMost("That, against the cryptography", base/baseline.ms(), "x", 6)
	show("With a connection for each of the three requests, against the cryptography", reconnecting.total.ms()/baseline.ms(), "x")
	atMost(fmt.Sprintf("With an event log of %d bytes, against plain", len(logging.log.Bytes())), logged.total.ms()/base, "x", 2)
	atMost("With TLS, against plain", secure.total.ms()/base, "x", 2)
	atMost(fmt.Sprintf("With %d nodes and %d images, against plain", len(large.nodes), manyImages), many.total.ms()/base, "x", 1.2)
	countAtMost(large.b, fmt.Sprintf("API gets and lists in those %d unlocks", many.total.nodes), float64(made.gets+made.lists), 0)
	countAtMost(large.b, "API writes, against the statuses that were ten minutes old", float64(made.writes), float64(overdue()))
	if trustee != nil {
		atLeast("Trustee's CPU, against plain", trustee.total.ms()/base, "x", 4)
		show("Trustee's peak memory", peakMiB(trustee.at.Process), "MiB")
	}
}

func idleEnrolment(s *site) {
	var times []time.Duration
	for range idleSamples {
		_, took := s.grow(1)
		times = append(times, took)
	}
	fmt.Println("One node joins the idle large fleet")
	atMost("Enrolment to first key, median", percentile(times, 50), "ms", 100)
	show(fmt.Sprint("The slowest of ", idleSamples), percentile(times, 100), "ms")
}
