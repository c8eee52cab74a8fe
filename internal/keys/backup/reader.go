package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Reader opens backups.
type Reader struct {
	Identities []age.Identity
	// Signers, if there are any, are the only ones whose backups it takes.
	Signers []v1alpha1.Signer
	Access  store.Access
	// Warn is told of each object in a store that is passed over, or that is used beside the newest.
	Warn func(message string)
}

// unusableError is about a file's content, and so no reason to try that file again.
type unusableError struct{ error }

func unusable(format string, args ...any) error { return unusableError{fmt.Errorf(format, args...)} }

// File decrypts and checks a whole file.
func (r Reader) File(path string) (*Backup, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return r.read(f, path)
}

func (r Reader) read(from io.Reader, name string) (*Backup, error) {
	// Read whole first: to age, a transfer that breaks off looks like a damaged file.
	sealed, err := io.ReadAll(io.LimitReader(from, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	} else if len(sealed) > maxSize {
		return nil, unusable("%s exceeds the limit of %d MiB", name, maxSize>>20)
	}
	opened, err := age.Decrypt(unarmoured(sealed), r.Identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, unusable("%s was not encrypted to this identity; give one that belongs to a recipient of that backup", name)
	} else if err != nil && !bytes.HasPrefix(sealed, []byte(ageHeader)) && bytes.HasPrefix(text.Pasted(sealed), []byte(ageHeader)) {
		return nil, unusable(`%s was saved as text, as by an editor or PowerShell's ">", which has destroyed it; use another copy`, name)
	} else if err != nil {
		// age's own words quote the file, which may be an identity given in the wrong place.
		return nil, unusable("%s is not a backup, or its start is truncated or damaged", name)
	}
	plain := bytes.NewBuffer(make([]byte, 0, len(sealed)+bytes.MinRead))
	if _, err := plain.ReadFrom(opened); err != nil {
		return nil, unusable("%s is truncated or damaged, so use another copy: %w", name, err)
	}
	b, err := Parse(plain.Bytes())
	switch {
	case err != nil:
		return nil, unusable("%s: %w", name, err)
	case len(r.Signers) == 0:
	case b.Signature == nil:
		return nil, unusable("%s is not signed, or was changed since; if you trust it, give --any-signer", name)
	case !slices.Contains(r.Signers, b.Signature.Signer):
		return nil, unusable("%s is signed by %s, which you have not named; if you trust it, give that as --signer, or give --any-signer", name, b.Signature.Signer)
	}
	return b, nil
}

const ageHeader = "age-encryption.org/v1\n"

// unarmoured gives an age file in its binary form. The other is what "age --armor" writes.
func unarmoured(file []byte) io.Reader {
	if bytes.HasPrefix(file, []byte(ageHeader)) {
		return bytes.NewReader(file)
	}
	return armor.NewReader(bytes.NewReader(text.Pasted(file)))
}

// IsStore reports whether a location holds automatic backups, and is not one file.
func IsStore(location string) bool {
	info, err := os.Stat(strings.TrimPrefix(location, "file://"))
	return (strings.HasPrefix(location, "s3://") && !objectName.MatchString(path.Base(location))) || (err == nil && info.IsDir())
}

// Each gives the backups at a location, the newest first. It is a file, a store or one object in a store.
func (r Reader) Each(ctx context.Context, location string) iter.Seq2[*Backup, error] {
	return r.walk(ctx, location, func(_, _ string) bool { return true })
}

// walk reads the first usable object, and then each that is wanted, given the name of the next newer.
// It ends at an error of the store, so that an outage never passes for an older state.
func (r Reader) walk(ctx context.Context, location string, wanted func(name, newer string) bool) iter.Seq2[*Backup, error] {
	return func(yield func(*Backup, error) bool) {
		if !IsStore(location) && !strings.HasPrefix(location, "s3://") {
			yield(r.File(strings.TrimPrefix(location, "file://")))
			return
		}
		from, names, err := r.list(ctx, location)
		if err != nil {
			yield(nil, fmt.Errorf("%s: %w", location, err))
			return
		}
		defer from.Close()
		var newer string
		var passedOver []error
		for _, name := range slices.Backward(names) {
			if newer != "" && !wanted(name, newer) {
				newer = name
				continue
			}
			b, err := r.object(ctx, from, name)
			if _, bad := errors.AsType[unusableError](err); bad {
				passedOver = append(passedOver, err)
				continue
			} else if len(passedOver) > 0 {
				r.Warn(fmt.Sprintf("passing over %s: %v", text.Count(len(passedOver), "object"), passedOver[0]))
				if err == nil && newer == "" {
					b.PassedOver = passedOver[0]
				}
			}
			if newer, passedOver = name, nil; !yield(b, err) || err != nil {
				return
			}
		}
		if newer == "" {
			yield(nil, append(passedOver, errors.New(location+" holds no backup"))[0])
		}
	}
}

// list opens a store, and names its backups, the oldest first.
func (r Reader) list(ctx context.Context, location string) (_ store.Store, names []string, _ error) {
	if !IsStore(location) {
		dir, name := path.Split(location)
		from, err := store.Open(dir, r.Access)
		return from, []string{name}, err
	}
	from, err := store.Open(location, r.Access)
	if err != nil {
		return nil, nil, err
	}
	if names, err = from.List(ctx); err != nil {
		from.Close()
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !objectName.MatchString(name) })
	slices.Sort(names)
	return from, names, err
}

// Names gives those of a store's backups, the oldest first.
func (r Reader) Names(ctx context.Context, location string) ([]string, error) {
	from, names, err := r.list(ctx, location)
	if err == nil {
		from.Close()
	}
	return names, err
}

func (r Reader) object(ctx context.Context, from store.Store, name string) (*Backup, error) {
	content, err := from.Open(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	defer content.Close()
	b, err := r.read(content, name)
	// Or whoever can write to the store could undo a revocation, with a copy of an old backup under a new name.
	if err == nil && !b.Time.Equal(timeOf(name)) {
		return nil, unusable("%s holds the backup of %s", name, b.Time.Format(time.RFC3339))
	}
	return b, err
}
