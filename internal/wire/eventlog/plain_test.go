package eventlog_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
)

func TestOnlyTextAndFontsArePlain(t *testing.T) {
	for content, want := range map[string]bool{
		"": true, "set timeout=1\r\n\tmenuentry 'é' {}\n": true, "FILE\x00\x00\x00\x04PFF2NAME\x00": true,
		"MZ\x00\x00": false, "070701 a cpio archive with no NUL": false, "BZh9": false, "\x1f\x8b\x08": false, "(\xb5/\xfd": false,
		"\x02!L\x18": false, "text, and then\x00": false, "\x00\x00\x00\x00070701": false,
	} {
		if eventlog.IsPlain([]byte(content)) != want {
			t.Errorf("%q: want %v", content, want)
		}
	}
}
