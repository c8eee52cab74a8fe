package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// fillers are what firmware and images leave where nobody has given a name or a number.
var fillers = []string{"localhost", "localhost.localdomain", "(none)", "default string", "not specified", "to be filled by o.e.m.", "system serial number", "0123456789"}

// host is what this node says of itself, so that people can find its Machine. What cannot be read is left out.
func (a *agent) host() kbs.Host {
	root := os.DirFS(a.hostRoot)
	read := func(name string) string {
		content, _ := fs.ReadFile(root, name)
		for line := range strings.Lines(string(content)) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !slices.Contains(fillers, strings.ToLower(line)) {
				return line
			}
		}
		return ""
	}
	h := kbs.Host{Serial: read("sys/class/dmi/id/product_serial"), UUID: read("sys/class/dmi/id/product_uuid")}
	// Until its root is mounted, an initramfs may have a name that the system will replace.
	if _, err := fs.Stat(root, "sysroot/etc"); err == nil || !a.initramfs.running() {
		h.Hostname = cmp.Or(read("sysroot/etc/hostname"), read("proc/sys/kernel/hostname"))
	}
	cards, _ := fs.Glob(root, "sys/class/net/*/device") // the pattern is sound, and a virtual interface has no device
	for _, card := range cards {
		dir := path.Dir(card)
		if mac := cmp.Or(read(dir+"/bonding_slave/perm_hwaddr"), read(dir+"/address")); mac != "" {
			h.MACs = append(h.MACs, mac)
		}
	}
	return h
}

// id names the Machine of each of the devices or, with none, of every volume that blkid finds.
func (a *agent) id(ctx context.Context, devices []string) (out []byte, _ error) {
	if len(devices) == 0 {
		devices = devicesOfType(ctx, "crypto_LUKS")
	}
	var names []string
	var unread error
	for _, device := range devices {
		header, err := luks.Device(device).Header(ctx)
		if unread = errors.Join(unread, err); err != nil {
			continue
		}
		for _, token := range header.Tokens {
			if id, _, ok := kbs.ParseKeyPath(token.Path); ok && !slices.Contains(names, id) {
				names, out = append(names, id), fmt.Appendf(out, "machine-%s\n", text.Line(id, 300))
			}
		}
	}
	if names == nil {
		return nil, cmp.Or(unread, errors.New("no volume is bound to the pin trustee; run this as root, or name the device"))
	}
	return out, nil
}

// devicesOfType lists the block devices on which blkid finds that kind of content.
func devicesOfType(ctx context.Context, kind string) []string {
	found, _ := exec.CommandContext(ctx, "blkid", "-c", "/dev/null", "-o", "device", "-t", "TYPE="+kind).Output() // it fails if there is none
	return strings.Fields(string(found))
}
