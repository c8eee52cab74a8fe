package boot

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Limits on a kernel that is a gzip file, as Ubuntu's and RHEL's are on arm64.
const (
	maxPacked   = 64 << 20
	maxUnpacked = 256 << 20
	// packedHead is enough of one to unpack its first bytes.
	packedHead = 4 << 10
)

// isPackedProgram tells such a kernel from an initramfs, which is not worth unpacking.
func isPackedProgram(head []byte) bool {
	if !bytes.HasPrefix(head, []byte{0x1f, 0x8b}) {
		return false
	}
	var magic [2]byte
	r, err := gzip.NewReader(bytes.NewReader(head))
	if err == nil {
		_, err = io.ReadFull(r, magic[:])
	}
	return err == nil && string(magic[:]) == "MZ"
}

// unpack scans the program in a gzip file. It needs the whole file, whose last bytes give the program's size.
func unpack(packed []byte) (*Content, error) {
	size := int64(binary.LittleEndian.Uint32(packed[len(packed)-4:]))
	if size > maxUnpacked {
		return nil, fmt.Errorf("it is a gzip file that is cut short, or unpacks to more than the limit of %d MiB", maxUnpacked>>20)
	}
	r, _ := gzip.NewReader(bytes.NewReader(packed)) // isPackedProgram has read its header
	program, err := scanPlain(r, size)
	if _, end := io.ReadFull(r, make([]byte, 1)); err != nil || end != io.EOF { // which comes only once the checksum is right
		return nil, errors.New("it is a damaged gzip file")
	}
	return program, nil
}
