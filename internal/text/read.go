package text

import (
	"fmt"
	"io"
	"os"
)

// ReadFile reads a file of at most limit bytes, a whole number of KiB. It trusts no
// stated size, since files under /sys have none.
func ReadFile(path string, limit int64) ([]byte, error) {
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
