package text_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	fixture.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func inUTF16(order binary.ByteOrder, s string) string {
	return string(fixture.Must(binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+s)))))
}

func TestAFileIsReadAsEditorsSaveIt(t *testing.T) {
	// Line ends are left to the file's parser, or to Pasted.
	const content = "name: é🔑\r\n  next \r\n"
	for name, saved := range map[string]string{
		"UTF-8": content, "UTF-8 with a mark": "\ufeff" + content,
		"UTF-16 LE": inUTF16(binary.LittleEndian, content), "UTF-16 BE": inUTF16(binary.BigEndian, content),
	} {
		path := fileOf(t, saved)
		if got, err := text.ReadFile(path, 1<<10); err != nil || string(got) != content {
			t.Errorf("%s: %q, %v", name, got, err)
		}
		if got, err := text.ReadBinary(path, 1<<10); err != nil || string(got) != saved {
			t.Errorf("%s, as binary: %q, %v", name, got, err)
		}
		if got := text.Pasted([]byte(saved)); string(got) != "name: é🔑\nnext\n" {
			t.Errorf("%s, pasted: %q", name, got)
		}
	}
}

func TestAFileWithNoMarkIsNotChanged(t *testing.T) {
	for _, content := range []string{"", "a", "\xff", "\x30\x82\xfe\xff\x00", strings.Repeat("\x80", 1<<10)} {
		if got, err := text.ReadFile(fileOf(t, content), 1<<10); err != nil || string(got) != content {
			t.Errorf("%q: %q, %v", content, got, err)
		}
	}
}

func TestAFileThatIsMissingOrTooLargeIsAnError(t *testing.T) {
	if got, err := text.ReadFile(fileOf(t, strings.Repeat("a", 1<<10+1)), 1<<10); err == nil || !strings.Contains(err.Error(), "limit of 1 KiB") || len(got) > 0 {
		t.Errorf("%q, %v", got, err)
	}
	if _, err := text.ReadFile(filepath.Join(t.TempDir(), "missing"), 1<<10); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

func TestJoinedFilesLoseEachMark(t *testing.T) {
	if got := text.Pasted([]byte("\ufeffone\r\n\r\n\ufefftwo")); string(got) != "one\ntwo\n" {
		t.Errorf("%q", got)
	}
}

func TestALineIsSafeToShow(t *testing.T) {
	for given, want := range map[string]string{"a\x1b[2J\nb": "a [2J b", "\u202eabc\n": "abc", "éééééééé": "éééééééé", "ééééééééé": "ééééééé…"} {
		if got := text.Line(given, 8); got != want {
			t.Errorf("%q: got %q; want %q", given, got, want)
		}
	}
}
