package backup

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/text"
)

// "tec backup" has no identity, so it cannot read the file that it is to replace. Each file therefore
// lists its keys, by one-way checksums, in a stanza of its age header, which age itself ignores.

const (
	stanzaType = "tec-keys"
	// maxListed keeps the header within age's limit. A larger backup lists nothing, and is always kept.
	maxListed = 150000
)

type mark [8]byte

// inventory marks the CA, and each key that a disk may need, if the backup also has its Machine.
func (b *Backup) inventory() (marks []mark) {
	add := func(s *corev1.Secret, m *v1alpha1.Machine) {
		if sum := cmp.Or(checksum(s), string(caIn(s))); sum != "" && (s.Name == component.CASecret || (m != nil && keys.MayBeInUse(m))) {
			digest := sha256.Sum256([]byte(sum))
			marks = append(marks, mark(digest[:]))
		}
	}
	owners := b.owners()
	for _, s := range b.Secrets {
		add(s, owners[s.Name])
	}
	for _, d := range b.departures() {
		add(d.Secret, d.Machine)
	}
	return marks
}

// listing adds the stanza to a recipient's own.
type listing struct {
	age.Recipient
	marks []mark
}

func (l listing) WrapWithLabels(fileKey []byte) (stanzas []*age.Stanza, labels []string, err error) {
	if labelled, ok := l.Recipient.(age.RecipientWithLabels); ok {
		stanzas, labels, err = labelled.WrapWithLabels(fileKey)
	} else {
		stanzas, err = l.Wrap(fileKey)
	}
	if body, _ := binary.Append(nil, binary.BigEndian, l.marks); len(l.marks) <= maxListed { // arrays of bytes always encode
		stanzas = append(stanzas, &age.Stanza{Type: stanzaType, Body: body})
	}
	return stanzas, labels, err
}

// lister is an identity that opens nothing, and takes that stanza down. It stays nil without one.
type lister struct{ stanza *age.Stanza }

func (l *lister) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if i := slices.IndexFunc(stanzas, func(s *age.Stanza) bool { return s.Type == stanzaType }); i >= 0 {
		l.stanza = stanzas[i]
	}
	return nil, age.ErrIncorrectIdentity
}

// Replace writes the backup to a file. If that may hold a key which this backup lacks, it is kept
// under another name, which is returned.
func (b *Backup) Replace(path string) (kept string, _ error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if kept, err = b.keep(path, info.ModTime()); err != nil {
			return "", err
		}
	}
	return kept, b.Write(path)
}

func (b *Backup) keep(path string, written time.Time) (kept string, _ error) {
	old, err := text.ReadBinary(path, maxSize)
	if err != nil {
		return "", err
	}
	var listed lister
	if _, err := age.Decrypt(unarmoured(old), &listed); !errors.Is(err, age.ErrIncorrectIdentity) {
		return "", fmt.Errorf("%s is not a backup, or is damaged, so it is not replaced", path)
	}
	if have := sets.New(b.inventory()...); listed.stanza != nil && !slices.ContainsFunc(slices.Collect(slices.Chunk(listed.stanza.Body, len(mark{}))),
		func(m []byte) bool { return len(m) != len(mark{}) || !have.Has(mark(m)) }) {
		return "", nil
	}
	// A copy, so that a failure after this leaves the file where it was. Its name has its digest, so it replaces no other.
	digest := sha256.Sum256(old)
	kept = fmt.Sprintf("%s.%s-%x", path, written.UTC().Format("20060102T150405Z"), digest[:4])
	return kept, atomicfile.Write(kept, func(w io.Writer) error {
		_, err := w.Write(old)
		return err
	})
}
