package e2e

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// Logger writes to Logs.
func (e *Env) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(e.Logs, nil)) }

// AwaitLog waits for a line of Logs that holds all the words.
func (e *Env) AwaitLog(words ...string) {
	e.Helper()
	e.Await(func() error {
		if e.Logs.Count(words...) == 0 {
			return fmt.Errorf("no log line has %q", words)
		}
		return nil
	})
}

// LogBuffer collects output, and is safe for concurrent use.
type LogBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *LogBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

// Reset empties it.
func (l *LogBuffer) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buf.Reset()
}

func (l *LogBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// Count is the number of lines that hold all the words.
func (l *LogBuffer) Count(words ...string) (n int) {
	for line := range strings.Lines(l.String()) {
		if Missing(line, words...) == "" {
			n++
		}
	}
	return n
}

func (l *LogBuffer) tail(n int) string {
	var lines []string
	for line := range strings.Lines(l.String()) {
		if !strings.Contains(line, `msg="Start`) && !strings.Contains(line, `msg="Stopping`) && !strings.Contains(line, " workers ") {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(len(lines)-n, 0):], "")
}
