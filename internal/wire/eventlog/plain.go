package eventlog

import (
	"bytes"
	"unicode/utf8"
)

// IsPlain reports whether a file that GRUB has read is text or a font, and so can be neither a
// kernel nor an initramfs.
func IsPlain(content []byte) bool {
	has := func(at int, magic string) bool {
		return bytes.HasPrefix(content[min(at, len(content)):], []byte(magic))
	}
	if has(0, "FILE\x00\x00\x00\x04PFF2") {
		// The kernel also starts an image of cramfs, Minix or ext2, whose first bytes may be anything.
		return !has(0x200, "\x45\x3d\xcd\x28") && !has(0x410, "\x7f\x13") && !has(0x410, "\x8f\x13") && !has(0x438, "\x53\xef")
	}
	isText := utf8.Valid(content) && !bytes.ContainsFunc(content, func(r rune) bool { return r < '\t' || (r > '\r' && r < ' ') })
	return isText && !has(0, "0707") && !has(0, "BZh") // the only archives that start as text
}
