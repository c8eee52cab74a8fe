//go:build vm

package vm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	foreignRootUUID   = "9e0f6a1c-7d42-4b58-a3c9-5f1e8b2d7c60"
	foreignLUKSUUID   = "3a8c2e71-f5b0-4d96-8c17-6e4d9a0b1f25"
	foreignPassphrase = "the attacker's"

	stopped = `(tec-agent: the boot has stopped, and this image offers no shell)`
)

// testAttacks has the boots of someone who holds the node's disks. Each must end before their root starts.
func testAttacks(t *testing.T, c *cluster, own *node, image files) {
	way := grub{}
	both := change{root: foreignRootUUID, argument: "rd.luks.uuid=" + foreignLUKSUUID}
	// fails reads up to the agent's reason, unless a root starts first.
	fails := func(t *testing.T, screen *console, reason string) {
		t.Helper()
		if got := screen.expect(`(guest: |` + reason + `)`); got == "guest: " {
			t.Fatal("A root has started.")
		}
	}
	t.Run("foreign root", func(t *testing.T) {
		n := *own
		n.attached = foreignRoot()
		screen := n.boot(t, way.install(image, change{root: foreignRootUUID}), nil)
		fails(t, screen, "is not on a volume that this node's key has opened")
		fails(t, screen, stopped)
	})
	t.Run("volume with a copy of the token", func(t *testing.T) {
		n := *own
		n.attached = foreignVolume(t, fixture.Must(luks.Device(write(t.TempDir(), "copy", read(n.dir, "root.img"))).Header(t.Context())).Tokens[0].JWE)
		screen := n.boot(t, way.install(image, both), nil)
		screen.expect(`(passphrase for disk[^\r\n]*` + foreignLUKSUUID[:8] + `)`)
		screen.enter(foreignPassphrase)
		fails(t, screen, "this node's key opens none of its slots")
		fails(t, screen, stopped)
	})
	t.Run("volume with its own broker", func(t *testing.T) {
		n, key, releases := *own, kbs.NewDiskKey(), bytes.Count(read(c.log), []byte("msg=released"))
		// It holds back until the node's own volume has its key, which is the order that would give that away.
		port := foreignBroker(t, key, func() bool { return bytes.Count(read(c.log), []byte("msg=released")) > releases })
		settings := pin.Settings{Servers: []pin.Server{{URL: "http://" + harness.Address(serversInGuest, port)}}, Path: kbs.ResourcePath("any"), Rounds: new(pin.Rounds(1))}
		n.ports, n.attached = append(slices.Clip(n.ports), port), foreignVolume(t, fixture.Must(pin.Seal(settings, key, []byte(foreignPassphrase))))
		fails(t, n.boot(t, way.install(image, both), nil), "needs another disk key than the one that this boot has used")
	})
	t.Run("disguised initramfs", func(t *testing.T) {
		esp := way.install(image, change{initramfs: true})
		// No signature covers a program's checksum.
		kernel := bytes.Clone(esp["vmlinuz"])
		kernel[binary.LittleEndian.Uint32(kernel[0x3c:])+0x58]++
		given, approved := settings{}, fixture.Log{}
		for i, content := range [][]byte{esp["vmlinuz"], image.find("usr/lib/modules/*/initramfs.img")} {
			digest := sha256.Sum256(content)
			// TPM2_PCR_Extend of PCR 9, with no password and one SHA-256.
			given[fmt.Sprint("extend-", i)] = "\x80\x02\x00\x00\x00\x41\x00\x00\x01\x82\x00\x00\x00\x09" +
				"\x00\x00\x00\x09\x40\x00\x00\x09\x00\x00\x00\x00\x00" + "\x00\x00\x00\x01\x00\x0b" + string(digest[:])
			approved = append(approved, fixture.File("/approved", string(content)))
		}
		esp["vmlinuz"], given["log-end"] = kernel, string(approved.Bytes()[len(fixture.Log{}.Bytes()):])
		c.expectRefusal(t, v1alpha1.ReasonGRUBConfigNotAllowed, own.boot(t, esp, given).expectOutcome("tec-agent: "))
	})
	t.Run("no TPM to leave by", func(t *testing.T) {
		screen := own.boot(t, way.install(image, change{}), settings{"lose-tpm": "yes"})
		fails(t, screen, "there is no TPM")
		fails(t, screen, stopped)
	})
}

// foreignRoot makes a disk with a root that says when it has started.
func foreignRoot() string {
	tree := scratch()
	for name, content := range map[string][]byte{
		"bin/busybox": read(busybox()), "etc/os-release": []byte("ID=foreign\n"), "sbin/init": []byte("#!/bin/busybox sh\necho guest: foreign\nbusybox poweroff -f\n"),
		"dev/.keep": nil, "proc/.keep": nil, "sys/.keep": nil, "run/.keep": nil,
	} {
		fixture.Check(os.Chmod(write(tree, name, content), 0o700))
	}
	disk := filepath.Join(scratch(), "foreign.img")
	command("mke2fs", "-q", "-t", "ext4", "-U", foreignRootUUID, "-d", tree, disk, "16M")
	return disk
}

// foreignVolume encrypts such a root, and gives its one slot that token.
func foreignVolume(t *testing.T, token string) string {
	disk := fixture.Encrypted(read(foreignRoot()), t.TempDir(), foreignPassphrase, "--uuid", foreignLUKSUUID)
	fixture.Check(luks.Device(disk).AddToken(t.Context(), token, 0))
	return disk
}

// foreignBroker gives its key to whoever asks, once it is ready.
func foreignBroker(t *testing.T, key kbs.DiskKey, ready func() bool) (port int32) {
	var asker atomic.Pointer[kbs.PublicKey]
	mux := http.NewServeMux()
	mux.HandleFunc(kbs.BasePath+"/auth", func(w http.ResponseWriter, _ *http.Request) {
		if ready() {
			fmt.Fprint(w, `{"nonce":"any","extra-params":""}`)
		}
	})
	mux.HandleFunc(kbs.BasePath+"/attest", func(_ http.ResponseWriter, r *http.Request) {
		var req kbs.AttestRequest
		fixture.Check(json.NewDecoder(r.Body).Decode(&req))
		asker.Store(&req.RuntimeData.Key)
	})
	mux.HandleFunc(kbs.BasePath+"/resource/", func(w http.ResponseWriter, _ *http.Request) {
		fixture.Check(json.NewEncoder(w).Encode(fixture.Must(fixture.Must(asker.Load().Recipient()).Encrypt(key.Resource()))))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return int32(server.Listener.Addr().(*net.TCPAddr).Port)
}
