package volumes

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/xts"
	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/node/luks"
)

const (
	// samples blocks, of the size of the largest sector, are compared.
	samples, blockSize = 64, 4096
	// ivUnit is the sector that LUKS counts in, whatever size it encrypts.
	ivUnit = 512
)

// Verify fails unless mapped shows the content of raw, decrypted with a key that one of the passphrases
// opens. The kernel does not give a mapping's key away, so the two are compared at random places.
func Verify(ctx context.Context, raw luks.Device, name, mapped string, passphrases [][]byte, scratch string) (*Own, error) {
	dir, err := os.MkdirTemp(scratch, "header")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// A copy, so that the header which is checked is the one that is used.
	copied, err := raw.CopyHeader(ctx, filepath.Join(dir, "luks"))
	if err != nil {
		return nil, err
	}
	header, err := copied.Header(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(header.Segments) != 1:
		return nil, fmt.Errorf("its header has %d segments, as during a reencryption", len(header.Segments))
	case header.Segments[0].Cipher != luks.Cipher:
		return nil, fmt.Errorf("its header names the cipher %.40q, and only %s is accepted", header.Segments[0].Cipher, luks.Cipher)
	case !slices.Contains([]int{512, 1024, 2048, 4096}, header.Segments[0].SectorSize):
		return nil, fmt.Errorf("its header names the sector size %d", header.Segments[0].SectorSize)
	}
	key, passphrase, err := volumeKey(ctx, copied, header, passphrases)
	if err == nil {
		err = compare(key, header.Segments[0], string(raw), mapped)
	}
	if err != nil {
		return nil, err
	}
	uuid, err := copied.UUID(ctx)
	return &Own{identity(key, name, uuid), passphrase}, err
}

// Own is a volume that is the node's.
type Own struct {
	Identity [sha256.Size]byte
	// Passphrase is the one that opens it.
	Passphrase []byte
}

// identity is the digest that systemd-cryptsetup measures for tpm2-measure-pcr=.
func identity(volumeKey []byte, name, uuid string) [sha256.Size]byte {
	mac := hmac.New(sha256.New, volumeKey)
	fmt.Fprint(mac, "cryptsetup:")
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '\\' || c == ':' {
			fmt.Fprintf(mac, `\x%02x`, c)
		} else {
			mac.Write([]byte{c})
		}
	}
	fmt.Fprint(mac, ":", uuid)
	return [sha256.Size]byte(mac.Sum(nil))
}

func volumeKey(ctx context.Context, d luks.Device, header *luks.Header, passphrases [][]byte) (key, passphrase []byte, _ error) {
	for _, token := range header.Tokens {
		for _, slot := range token.Slots {
			// With a null cipher, any passphrase would open the slot.
			if header.SlotCiphers[slot] != luks.Cipher {
				return nil, nil, fmt.Errorf("its slot %s has the cipher %.40q, and only %s is accepted", slot, header.SlotCiphers[slot], luks.Cipher)
			}
			for _, passphrase := range passphrases {
				if key, err := d.VolumeKey(ctx, slot, passphrase); err != nil || key != nil {
					return key, passphrase, err
				}
			}
		}
	}
	return nil, nil, errors.New("this node's key opens none of its slots")
}

func compare(key []byte, segment luks.Segment, raw, mapped string) error {
	decrypter, err := xts.NewCipher(aes.NewCipher, key)
	if err != nil {
		return fmt.Errorf("its key is unusable: %w", err)
	}
	// Both are read past the page cache, which the file system's own writes go around. That takes aligned memory.
	encrypted, err := os.OpenFile(raw, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer encrypted.Close()
	plain, err := os.OpenFile(mapped, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer plain.Close()
	memory, err := unix.Mmap(-1, 0, 2*blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer unix.Munmap(memory) //nolint:errcheck // it is ours
	size, err := plain.Seek(0, io.SeekEnd)
	if err != nil || size < blockSize {
		return errors.Join(err, errors.New("it is empty"))
	}
	matches := func(at int64) bool {
		want, got := memory[:blockSize], memory[blockSize:]
		_, failed := encrypted.ReadAt(want, segment.Offset+at)
		_, err = plain.ReadAt(got, at)
		for sector := range slices.Chunk(want, segment.SectorSize) {
			decrypter.Decrypt(sector, sector, segment.IVTweak+uint64(at/ivUnit)) //nolint:gosec // it is not negative
			at += int64(len(sector))
		}
		err = errors.Join(failed, err)
		return err == nil && bytes.Equal(want, got)
	}
	for range samples {
		// Once more, in case the block was written between the two reads.
		if at := rand.Int64N(size/blockSize) * blockSize; !matches(at) && !matches(at) { //nolint:staticcheck // it reads anew
			return errors.Join(errors.New("it was opened with another key than the one in this node's slot"), err)
		}
	}
	return nil
}
