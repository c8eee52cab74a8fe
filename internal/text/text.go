// Package text cleans text on its way in from people and on its way out to them.
package text

import (
	"bytes"
	"strings"
	"unicode"
)

// Clean removes what editors add to a file: a byte-order mark, carriage returns
// before line feeds, and white space at either end.
func Clean(b []byte) []byte {
	return bytes.ReplaceAll(Trim(b), []byte("\r\n"), []byte("\n"))
}

// Trim is Clean for the two ends alone, and makes no copy.
func Trim(b []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimSpace(b), []byte("\ufeff")))
}

// CleanPEM is Clean, and also removes white space around each line, which
// encoding/pem does not tolerate.
func CleanPEM(b []byte) []byte {
	var out []byte
	for line := range bytes.Lines(Clean(b)) {
		if line = Clean(line); len(line) > 0 {
			out = append(append(out, line...), '\n')
		}
	}
	return out
}

// Line makes someone else's words safe for a terminal or a condition: one line
// with no control characters, cut to at most limit characters.
func Line(s string, limit int) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s))
	if len(runes) > limit {
		runes = append(runes[:limit-1], '…')
	}
	return strings.TrimSpace(string(runes))
}
