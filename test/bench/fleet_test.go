//go:build bench

package bench

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

const (
	manyImages = 50
	// turns is how often two fleets alternate while they grow.
	turns = 5
)

// BenchmarkFleet follows a small fleet and a large one through their lives, on the defaults. Whatever is
// compared takes turns, so that a machine whose speed wanders treats each alike.
func BenchmarkFleet(b *testing.B) {
	small, large := newSite(b, "small").onDefaults().install(1), newSite(b, "large").onDefaults().install(manyImages)
	enrolment(small, large)
	unlocks(small, large)
	small.checkKeys()
	large.checkKeys()
	automaticBackup(large)
	idleEnrolment(large)
	changedOutcome(large)
	policyChange(large)
	restart(large)
	revocation(large)
	heartbeats(large)
	powerCut(large)
	withdrawal(large)
}

func enrolment(small, large *site) {
	fmt.Println("As the large fleet grows: nodes, CPU per enrolment in times a stock unlock's cryptography, peak MiB of broker and operator")
	var wall time.Duration
	var first, last, unit cost
	earlier, counted := large.awaitBackup(), large.audit()
	for len(large.nodes) < *largeSize {
		isLast := len(large.nodes)+*smallSize >= *largeSize
		last, unit = cost{}, cost{}
		for range turns {
			spent, took := large.grow(*smallSize / turns)
			last.add(spent)
			unit.add(timed(stockCryptography()))
			if wall += took; isLast {
				spent, _ := small.grow(*smallSize / turns)
				first.add(spent)
			}
		}
		fmt.Printf("  %5d %7.1f %5.0f %5.0f\n", len(large.nodes), last.ms()/unit.ms(), peakMiB(large.broker.Process), peakMiB(large.operator))
	}
	backups := large.awaitBackup() - earlier
	made, nodes := counted(), float64(len(large.nodes))
	fmt.Println("Enrolment to first key")
	if made.writes < len(large.nodes) {
		large.b.Fatal("the audit log does not show the enrolments")
	}
	for _, what := range slices.Sorted(maps.Keys(made.each)) {
		if each := float64(made.each[what]) / nodes; each > 0.02 {
			show("  "+what, each, "")
		}
	}
	writes, gets := float64(made.writes-made.shared)/nodes, float64(made.gets-backups)/nodes
	atMost("API writes per node", writes, "", 8.05) // a few lose a race
	atMost("API gets per node, beside one for each backup", gets, "", 4.05)
	// While those targets are missed, these keep the counts from growing. Two of the gets are for the join token.
	countAtMost(large.b, "The writes, against today's count", writes, 10.01)
	countAtMost(large.b, "The gets", gets, 14.5)
	countAtMost(large.b, "API lists", float64(made.lists), 0)
	countAtMost(large.b, "The broker's reads, for each 100 nodes", 100*float64(made.brokerReads)/nodes, 1)
	countAtMost(large.b, "API writes to the cluster object, beside one for each backup", float64(made.shared-backups), 2)
	show("Automatic backups", float64(backups), "")
	show("CPU per node, in the operator and the servers, small fleet", first.ms(), "ms")
	atMost("That, against a stock unlock's cryptography", first.ms()/unit.ms(), "x", 80)
	atMost("The large fleet's last nodes, against the small one's", last.ms()/first.ms(), "x", 1.2)
	atMost("Tries that failed", float64(large.failedTries.Load()), "", 0)
	show("Nodes a second", nodes/wall.Seconds(), "")
}

func unlocks(small, large *site) {
	stock, trustee, trusteeTLS := newSite(small.b, "stock").install(1), withTrustee(small.b, false), withTrustee(small.b, true)
	stock.grow(*smallSize)
	sites := []*site{stock, small, large}
	if trustee != nil {
		trustee.fill(*smallSize)
		trusteeTLS.fill(*smallSize)
		sites = append(sites, trustee, trusteeTLS)
	}
	small.awaitBackup()

	overdue, counted := large.overdue(), large.audit()
	var stockUnit, defaultUnit cost
	spent := map[*site]*cost{stock: {}, small: {}, large: {}, trustee: {}, trusteeTLS: {}}
	for range *rounds {
		for _, s := range sites {
			stockUnit.add(timed(stockCryptography()))
			defaultUnit.add(timed(defaultCryptography(small.log)))
			spent[s].add(s.reboot())
		}
	}
	made, plain, usual := counted(), spent[stock].ms(), spent[small].ms()

	fmt.Printf("An unlock on the defaults, with an event log of %d bytes\n", len(small.log.Bytes()))
	show("Its cryptography", defaultUnit.ms(), "ms")
	show("The broker's CPU, small fleet", usual, "ms")
	atMost("That, against its cryptography", usual/defaultUnit.ms(), "x", 3)
	atMost(fmt.Sprintf("With %d nodes and %d images, against the small fleet", len(large.nodes), manyImages), spent[large].ms()/usual, "x", 1.2)
	countAtMost(large.b, fmt.Sprintf("The broker's gets and lists in those %d unlocks", spent[large].nodes), float64(made.brokerReads), 0)
	countAtMost(large.b, "API writes, against the statuses that were ten minutes old", float64(made.writes), float64(overdue()))
	fmt.Println("A stock unlock, over plain HTTP")
	show("Its cryptography", stockUnit.ms(), "ms")
	show("The broker's CPU", plain, "ms")
	if trustee != nil {
		fmt.Println("Beside Trustee")
		show("Trustee's CPU for a stock unlock", spent[trustee].ms(), "ms")
		atMost("Our stock unlock, against that", plain/spent[trustee].ms(), "x", 1.0/5)
		show("Trustee's over TLS", spent[trusteeTLS].ms(), "ms")
		atMost("Our unlock on the defaults, against that", usual/spent[trusteeTLS].ms(), "x", 1.0/3)
	}
	for _, s := range sites {
		for _, p := range s.processes() {
			if s != large && s != small {
				p.Stop()
			}
		}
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
