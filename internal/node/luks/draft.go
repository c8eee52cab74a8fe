package luks

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// A device that is being enrolled has a mark between its header and its data, where LUKS2 keeps
// nothing. A note follows the mark, so that a run that was cut off goes on as the same Machine.
const (
	mark             = "tec-agent has not finished enrolling this device\n"
	markAt, markSize = 12 << 20, 1 << 20
	minSize          = DataOffset + 4<<20
)

// Draft is a device that may be about to be formatted.
type Draft struct {
	Device
	// Blank is true if it has only zeros where any format keeps its signature.
	Blank bool
	// Unfinished is true if it has the mark, and nothing else has formatted it since.
	Unfinished bool
	// Note is the text after the mark, if there is one.
	Note []byte

	size int64
}

// Inspect reads what the device holds.
func (d Device) Inspect() (*Draft, error) {
	f, err := os.Open(string(d))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	draft := &Draft{Device: d}
	if draft.size, err = f.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	} else if draft.size < minSize {
		return nil, fmt.Errorf("%s is smaller than the %d MiB that a volume needs", d, minSize>>20)
	}
	ends := make([]byte, DataOffset+markSize)
	if _, err := f.ReadAt(ends[:DataOffset], 0); err != nil {
		return nil, err
	} else if _, err := f.ReadAt(ends[DataOffset:], draft.size-markSize); err != nil {
		return nil, err
	}
	draft.Blank = zeros(ends)
	if rest, marked := bytes.CutPrefix(ends[markAt:][:markSize], []byte(mark)); marked {
		const labelAt = 24
		ours := bytes.HasPrefix(ends, []byte("LUKS")) && bytes.HasPrefix(ends[labelAt:], []byte(pin.LabelPrefix))
		draft.Unfinished = ours || (zeros(ends[:markAt]) && zeros(ends[markAt+markSize:]))
		draft.Note, _, _ = bytes.Cut(rest, []byte{0})
	}
	return draft, nil
}

func zeros(content []byte) bool { return len(bytes.TrimLeft(content, "\x00")) == 0 }

// write fails on a device that is in use. What it writes is on the disk when it returns.
func (d *Draft) write(at int64, content []byte) error {
	f, err := os.OpenFile(string(d.Device), os.O_WRONLY|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(content, at)
	return errors.Join(err, f.Sync(), f.Close())
}

// Writable fails unless the device could be formatted now.
func (d *Draft) Writable() error { return d.write(0, nil) }

// Mark writes the mark first, since one sector is written whole or not at all.
func (d *Draft) Mark(note []byte) error {
	if len(mark)+len(note) >= markSize {
		return errors.New("the pin's config is too large")
	} else if err := d.write(markAt, []byte(mark)); err != nil {
		return err
	}
	return d.write(markAt+int64(len(mark)), append(slices.Clip(note), 0))
}

// WriteHeader writes a header from NewHeader, and removes older signatures.
func (d *Draft) WriteHeader(header Device) error {
	content, err := os.ReadFile(string(header))
	if err != nil {
		return err
	}
	start := make([]byte, markAt)
	copy(start[:HeaderSize], content)
	// The first sector says that the rest is ours to write again.
	if err := d.write(0, start[:512]); err != nil {
		return err
	}
	return errors.Join(d.write(d.size-markSize, make([]byte, markSize)), d.write(0, start))
}

// Finish removes the mark.
func (d *Draft) Finish() error { return d.write(markAt, make([]byte, len(mark))) }
