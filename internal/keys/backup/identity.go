package backup

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"filippo.io/age"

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
	}
	return recipients, nil
}

// ReadIdentities reads a file as age-keygen writes it.
func ReadIdentities(path string) ([]age.Identity, error) {
	if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY") {
		return nil, errors.New("--identity takes the name of a file, not the key itself")
	}
	content, err := text.ReadFile(path, maxIdentityFile)
	if err != nil {
		return nil, fmt.Errorf("reading the identity: %w", err)
	}
	identities, err := ParseIdentities(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return identities, nil
}

// ParseIdentities reads that file's content. Its error never quotes it.
func ParseIdentities(content []byte) ([]age.Identity, error) {
	identities, err := age.ParseIdentities(bytes.NewReader(text.Pasted(content)))
	if err != nil {
		return nil, errors.New(`it is not an age identity file, whose lines are comments or begin with "AGE-SECRET-KEY-"`)
	}
	return identities, nil
}
