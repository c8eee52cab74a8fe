package kube

import (
	"testing"
	"time"
)

func TestPaceAnswersAQuietFleetAtOnceAndGathersABusyOne(t *testing.T) {
	var p Pace
	p.Rest(10 * time.Second)
	start := time.Now()
	for _, c := range []struct{ event, pass time.Duration }{{0, 0}, {1, 10}, {9, 10}, {10, 10}, {11, 20}, {29, 30}, {41, 41}, {42, 51}} {
		if got := c.event*time.Second + p.delay(start.Add(c.event*time.Second)); got != c.pass*time.Second {
			t.Errorf("the event at second %d is answered at %s, not %d", c.event, got, c.pass)
		}
	}
}
