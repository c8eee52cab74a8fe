// This test checks the operator against a model, over random sequences of steps.
//
// It does not use pgregory.net/rapid, whose shrinking needs a failure that repeats exactly and
// quickly. Here the steps race with a real operator and garbage collector, and a run takes seconds.
// Of two planted faults, rapid called the loss of a Machine flaky and did not shrink it, and took
// only two of 75 steps from a stuck finalizer's sequence in three minutes.
package model_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
