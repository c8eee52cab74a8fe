// Package backup keeps a namespace's keys, and all that decides who gets them, in one
// encrypted file.
package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Format is the version that we write. Every earlier one must keep opening. Format 2 differs from
// 1 only in its objects, which may have typed state where those had annotations.
const Format = 2

const maxSize = 1 << 30

// Backup is the file's content, as JSON inside age's encryption.
type Backup struct {
	Format int `json:"format"`
	// Time is when the cluster last looked like this.
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	// Recipients are the age public keys that the file is encrypted to.
	Recipients []string `json:"recipients"`
	// Live marks the snapshot that a broker keeps current.
	Live bool `json:"live,omitempty"`
	// Followed is when that broker last took in the cluster's changes. Time can be a minute
	// earlier, since a quiet watch is slow to prove that nothing has been missed.
	Followed time.Time `json:"followed,omitzero"`
	fleet.Objects
	// Departed are keys that have left the cluster since such a broker saw them.
	Departed []Departure `json:"departed,omitempty"`
	// Unregistered are the bound attestation keys that have left while their Machine stays.
	// They grant nothing, and are kept for its departure.
	Unregistered []*v1alpha1.AttestationKey `json:"unregistered,omitempty"`
}

// Write replaces the file, or leaves it as it was.
func (b *Backup) Write(path string) error {
	recipients, err := ParseRecipients(b.Recipients)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		sealed, err := age.Encrypt(w, recipients...)
		if err != nil {
			return err
		}
		if err := json.NewEncoder(sealed).Encode(b); err != nil {
			return err
		}
		return sealed.Close()
	})
}

// isOtherFile reports whether a file has content that is not age's, as an identity has.
func isOtherFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false // writing it will say what is wrong
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	const intro = "age-encryption.org/"
	start, _ := io.ReadAll(io.LimitReader(f, int64(len(intro))))
	return !bytes.HasPrefix([]byte(intro), start)
}

// Read decrypts and checks the whole file.
func Read(path string, identities []age.Identity) (*Backup, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	opened, err := age.Decrypt(f, identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, fmt.Errorf("%s was not encrypted to this identity; give one that belongs to a --recipient of that backup", path)
	} else if err != nil {
		// age's own words quote the file, which may be an identity given in the wrong place.
		return nil, fmt.Errorf("%s is not a backup, or its start is truncated or damaged", path)
	}
	plain, err := io.ReadAll(io.LimitReader(opened, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("%s is truncated or damaged, so use another copy: %w", path, err)
	} else if len(plain) > maxSize {
		return nil, fmt.Errorf("%s exceeds the limit of %d MiB", path, maxSize>>20)
	}
	b, err := Parse(plain)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

// Parse reads the decrypted content. It refuses a field that it does not know, which
// could be a rule that it would then not enforce.
func Parse(plain []byte) (*Backup, error) {
	var head struct{ Format int }
	if json.Unmarshal(plain, &head) != nil || head.Format < 1 {
		return nil, errors.New("it decrypts, but is not a backup of tec")
	} else if head.Format > Format {
		return nil, fmt.Errorf("it has format %d, and this tec reads up to format %d; use a newer tec", head.Format, Format)
	}
	decoder := json.NewDecoder(bytes.NewReader(plain))
	decoder.DisallowUnknownFields()
	b := &Backup{}
	if err := decoder.Decode(b); err != nil {
		return nil, fmt.Errorf("this tec does not understand all of it, so use the one that wrote it, or a newer: %w", err)
	}
	holes := slices.Contains(b.Images, nil) || slices.Contains(b.Machines, nil) || slices.Contains(b.AttestationKeys, nil) || slices.Contains(b.Secrets, nil)
	if holes || slices.Contains(b.Unregistered, nil) || slices.ContainsFunc(b.Departed, func(d Departure) bool { return d.Secret == nil || slices.Contains(d.AttestationKeys, nil) }) {
		return nil, errors.New("it lists an empty object")
	}
	return b, nil
}

// MayReplace keeps a scheduled backup from replacing a good file once the damage is done.
func (b *Backup) MayReplace(file string) error {
	info, err := os.Stat(file)
	switch missing, isNew := b.Missing(), errors.Is(err, fs.ErrNotExist); {
	case b.Cluster == nil && len(b.Machines) == 0:
		return fmt.Errorf("the namespace %s has no TrustedExecutionCluster and no Machine; -n names another", b.Namespace)
	case isNew:
	case isOtherFile(file):
		return fmt.Errorf("%s is not a backup, so it is not replaced", file)
	case len(missing) > 0:
		return fmt.Errorf("the keys of %s are lost, and %s may be their last copy; restore them, or back up to a new file", text.Some(missing, 3), file)
	case len(b.Machines) == 0 || b.Cluster == nil || b.Cluster.DeletionTimestamp != nil:
		return fmt.Errorf("the namespace %s has no Machine or no lasting cluster object, and %s may have; back up to a new file", b.Namespace, file)
	case err == nil && b.Cluster.Annotations[v1alpha1.BackupTimeAnnotation] == "" && info.ModTime().Before(b.Cluster.CreationTimestamp.Time):
		return fmt.Errorf("%s is older than this cluster object, and may be the last copy of an earlier cluster's keys; move it aside first", file)
	}
	return nil
}
