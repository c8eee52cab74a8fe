package text

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile reads a file that a person may have edited, as UTF-8 or, after a byte-order mark, UTF-16.
func ReadFile(path string, limit int64) ([]byte, error) {
	content, err := ReadBinary(path, limit)
	return Decode(content), err
}

// Decoding is ReadFile's decoding, for a stream.
func Decoding(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode is ReadFile's decoding, for bytes.
func Decode(b []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), b) // it replaces what it cannot read
	return decoded
}

// ReadBinary reads a file of at most limit bytes, a whole number of KiB. It trusts no
// stated size, since files under /sys have none.
func ReadBinary(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, err
	} else if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s exceeds the limit of %d KiB", path, limit>>10)
	}
	return content, nil
}
