package e2e

import (
	"errors"
	"flag"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/test/harness"
)

// patience only ends a test that is stuck, so it is long enough for a busy machine.
var patience = flag.Duration("patience", 90*time.Second, "how long to wait for any one outcome")

// Must ends the test at an error.
func (e *Env) Must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// Await ends the test unless check comes to return nil.
func (e *Env) Await(check func() error) {
	e.Helper()
	harness.Patience(*patience).Await(e.T, check)
}

// Contains ends the test unless s holds all the words.
func (e *Env) Contains(s string, words ...string) {
	e.Helper()
	if word := Missing(s, words...); word != "" {
		e.Fatalf("%q is missing from: %s", word, s)
	}
}

// Missing returns the first of the words that s lacks, or "".
func Missing(s string, words ...string) string {
	for _, word := range words {
		if !strings.Contains(s, word) {
			return word
		}
	}
	return ""
}

// Unless returns the problem as an error, or nil if ok.
func Unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// ErrorText is the error's message, or "no error".
func ErrorText(err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}
