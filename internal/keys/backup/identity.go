package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxIdentityFile = 64 << 10

// ParseRecipients reads age public keys. Its errors never quote one, in case it is a private key.
func ParseRecipients(keys []string) (recipients []age.Recipient, err error) {
	for i, key := range keys {
		key = string(text.Pasted([]byte(key)))
		if strings.Contains(strings.ToUpper(key), "AGE-SECRET-KEY") {
			return nil, fmt.Errorf(`recipient %d is a private key; give its public key, which "age-keygen -y" prints`, i+1)
		}
		parsed, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf(`recipient %d is not an age public key; those begin with "age1"`, i+1)
		}
		recipients = append(recipients, parsed...)
	}
	if len(recipients) == 0 {
		return nil, errors.New("there is no recipient to encrypt to")
	} else if _, err := age.Encrypt(io.Discard, recipients...); err != nil {
		return nil, err // as for a post-quantum one beside one that is not
	}
	return recipients, nil
}

// NewReader reads an identity file as age-keygen writes it.
func NewReader(path string) (Reader, error) {
	if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY") {
		return Reader{}, errors.New("--identity takes the name of a file, not the key itself")
	}
	content, err := text.ReadFile(path, maxIdentityFile)
	if err != nil {
		return Reader{}, fmt.Errorf("reading the identity: %w", err)
	}
	r, err := ParseIdentities(content)
	if err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// signerLine is a comment to age. It matches loosely, so that a slip is an error and not less checking.
var signerLine = regexp.MustCompile(`(?im)^#\s*(?:signers?\b\s*[:=]?|.*?(ed25519:))(.*)$`)

// ParseIdentities reads that file's content, with the signers that its comments name. Its error never quotes it.
func ParseIdentities(content []byte) (r Reader, err error) {
	clean := text.Pasted(content)
	r.Warn = func(string) {}
	if r.Identities, err = age.ParseIdentities(bytes.NewReader(clean)); err != nil {
		return r, fmt.Errorf("it is not an age identity file: %s", identityFault(content))
	}
	for _, line := range signerLine.FindAllSubmatch(clean, -1) {
		signer, err := ParseSigner(string(line[1]) + string(line[2]))
		if err != nil {
			return r, fmt.Errorf(`a "# signer:" line is not valid: %w`, err)
		}
		r.Signers = append(r.Signers, signer)
	}
	return r, nil
}

// identityFault stands in for age's own words, which may quote a key.
func identityFault(content []byte) string {
	for i, typed := range bytes.Split(content, []byte("\n")) {
		switch line := string(text.Pasted(typed)); {
		case line == "" || line[0] == '#':
		case line == ageHeader || line == armor.Header+"\n":
			return `it is encrypted; if it is an identity, give what "age -d" makes of it`
		case strings.HasPrefix(line, "age1"):
			return fmt.Sprintf("line %d is a public key", i+1)
		default:
			if _, err := age.ParseIdentities(strings.NewReader(line)); err != nil {
				return fmt.Sprintf(`line %d is neither a comment, after "#", nor a whole key that begins with "AGE-SECRET-KEY-"`, i+1)
			}
		}
	}
	return "it has no key"
}

// Recipients are the identities' own public keys.
func (r Reader) Recipients() (recipients []string) {
	for _, identity := range r.Identities {
		switch i := identity.(type) {
		case *age.X25519Identity:
			recipients = append(recipients, i.Recipient().String())
		case *age.HybridIdentity:
			return []string{i.Recipient().String()} // age mixes a post-quantum recipient with no other kind
		}
	}
	return recipients
}

// EnsureIdentity gives the recipients of an identity file, which it makes if there is none. known are a cluster's
// recipients. If there are any, the file must be the identity of one, or it would open nothing.
func EnsureIdentity(path string, known []string, tell func(string)) ([]string, error) {
	r, err := NewReader(path)
	isKnown := func(recipient string) bool {
		return slices.ContainsFunc(known, func(typed string) bool { return strings.TrimSpace(typed) == recipient })
	}
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case err != nil && !missing:
		return nil, err
	case len(known) > 0 && !slices.ContainsFunc(r.Recipients(), isKnown):
		return nil, fmt.Errorf("this cluster has spec.recovery.recipients, and %s is not the identity of any; name that file with --identity", path)
	case !missing:
		return r.Recipients(), nil
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	recipient := identity.Recipient().String()
	if err := create(path, fmt.Sprintf("# public key: %s\n%s\n", recipient, identity)); err != nil {
		return nil, err
	}
	tell("wrote " + path + ", which opens every disk; keep it safe, and outside the cluster")
	return []string{recipient}, nil
}

// NameSigner adds a signer to an identity file, unless it names that one.
func NameSigner(path string, signer v1alpha1.Signer) error {
	if r, err := NewReader(path); err != nil || slices.Contains(r.Signers, signer) {
		return err
	}
	// It is written anew, since it may have been saved as UTF-16.
	content, err := text.ReadFile(path, maxIdentityFile)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := fmt.Fprintf(w, "%s# signer: %s\n", text.Pasted(content), signer)
		return err
	})
}

func create(path, content string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Sync(), f.Close())
}
