// Package text reads what people type, and words what they are shown.
package text

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"
)

// Pasted gives PEM or keys as their parsers want them, from a field or a Secret that a person
// filled: with no byte-order mark, any kind of line ending as a newline, and no white space around each line.
func Pasted(b []byte) (clean []byte) {
	for line := range bytes.FieldsFuncSeq(Decode(b), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = bytes.Trim(line, "\ufeff\u00a0 \t"); len(line) > 0 { // joined files have a mark each
			clean = append(append(clean, line...), '\n')
		}
	}
	return clean
}

// Some lists the first names, and counts the rest.
func Some(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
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

// Count puts a number before its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
