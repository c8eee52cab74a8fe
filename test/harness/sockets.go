package harness

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// checkLoopbackOnly fails if the process has a TCP or UDP socket on any other address.
func (p *Process) checkLoopbackOnly() error {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID()))
	if err != nil {
		return err
	}
	open, found := map[string]bool{}, false
	for _, file := range files {
		target, _ := os.Readlink(file)
		open[target] = true
	}
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		table, err := os.ReadFile("/proc/net/" + protocol)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for line := range strings.Lines(string(table)) {
			const local, inode = 1, 9
			columns := strings.Fields(line)
			if len(columns) <= inode || !open["socket:["+columns[inode]+"]"] {
				continue
			}
			if found = true; !procAddress(columns[local]).IsLoopback() {
				return fmt.Errorf("it has a %s socket on %s", protocol, procAddress(columns[local]))
			}
		}
	}
	if !found {
		return errors.New("it has no socket that /proc shows")
	}
	return nil
}

// procAddress reads the host of HOST:PORT, which the kernel prints as 32-bit words.
func procAddress(column string) (ip net.IP) {
	host, _, _ := strings.Cut(column, ":")
	words, _ := hex.DecodeString(host)
	for ; len(words) >= 4; words = words[4:] {
		ip = binary.NativeEndian.AppendUint32(ip, binary.BigEndian.Uint32(words))
	}
	return ip
}
