package volumes

import (
	"bytes"
	"context"
	"crypto/aes"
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
	// cipher is cryptsetup's default, and the only one that is accepted.
	cipher = "aes-xts-plain64"
	// samples blocks, of the size of the largest sector, are compared.
	samples, blockSize = 64, 4096
	// ivUnit is the sector that LUKS counts in, whatever size it encrypts.
	ivUnit = 512
)

// Verify fails unless mapped shows the content of raw, decrypted with a key that one of the passphrases
// opens. The kernel does not give a mapping's key away, so the two are compared at random places.
func Verify(ctx context.Context, raw luks.Device, mapped string, passphrases [][]byte, scratch string) error {
	dir, err := os.MkdirTemp(scratch, "header")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// A copy, so that the header which is checked is the one that is used.
	copied, err := raw.CopyHeader(ctx, filepath.Join(dir, "luks"))
	if err != nil {
		return err
	}
	header, err := copied.Header(ctx)
	switch {
	case err != nil:
		return err
	case len(header.Segments) != 1:
		return fmt.Errorf("its header has %d segments, as during a reencryption", len(header.Segments))
	case header.Segments[0].Cipher != cipher:
		return fmt.Errorf("its header names the cipher %.40q, and only %s is accepted", header.Segments[0].Cipher, cipher)
	case !slices.Contains([]int{512, 1024, 2048, 4096}, header.Segments[0].SectorSize):
		return fmt.Errorf("its header names the sector size %d", header.Segments[0].SectorSize)
	}
	key, err := volumeKey(ctx, copied, header, passphrases)
	if err != nil {
		return err
	}
	return compare(key, header.Segments[0], string(raw), mapped)
}

func volumeKey(ctx context.Context, d luks.Device, header *luks.Header, passphrases [][]byte) ([]byte, error) {
	for _, token := range header.Tokens {
		for _, slot := range token.Slots {
			// With a null cipher, any passphrase would open the slot.
			if header.SlotCiphers[slot] != cipher {
				return nil, fmt.Errorf("its slot %s has the cipher %.40q, and only %s is accepted", slot, header.SlotCiphers[slot], cipher)
			}
			for _, passphrase := range passphrases {
				if key, err := d.VolumeKey(ctx, slot, passphrase); err != nil || key != nil {
					return key, err
				}
			}
		}
	}
	return nil, errors.New("this node's key opens none of its slots")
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
