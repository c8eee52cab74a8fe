package tpm

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// key is an RSA or ECC key that is stored in the TPM, or that it has made and handed out for safe keeping.
type key struct {
	public *tpm2.TPMTPublic
	name   tpm2.TPM2BName
	// der is its SubjectPublicKeyInfo.
	der []byte
	// One of these two is set.
	handle tpm2.TPMHandle
	saved  *tpm2.TPMSContext
}

func newKey(area tpm2.TPM2BPublic, name tpm2.TPM2BName) (*key, error) {
	public, err := area.Contents()
	if err != nil {
		return nil, err
	}
	parsed, err := tpm2.Pub(*public)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(parsed)
	return &key{public: public, name: name, der: der}, err
}

// storedKeys gives the keys in that range of persistent handles, in order. It leaves out all else that is there.
func (t *TPM) storedKeys(first, last tpm2.TPMHandle) (keys []*key, _ error) {
	handles, err := t.handles(first, last)
	for _, handle := range handles {
		read, err := tpm2.ReadPublic{ObjectHandle: handle}.Execute(t)
		if errors.Is(err, tpm2.TPMRCHandle) || errors.Is(err, tpm2.TPMRCHierarchy) { // its hierarchy is turned off
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the TPM's handle %#x: %w", handle, err)
		}
		if k, err := newKey(read.OutPublic, read.Name); err == nil {
			k.handle = handle
			keys = append(keys, k)
		}
	}
	return keys, err
}

// derive makes a primary key, which is the same each time. That can take a TPM a minute, so it is done once.
func (t *TPM) derive(hierarchy tpm2.TPMHandle, template tpm2.TPMTPublic) (*key, error) {
	id := fmt.Sprintf("%x %x", hierarchy, tpm2.Marshal(template))
	if k := t.derived[id]; k != nil {
		return k, nil
	} else if err := t.open(hierarchy); err != nil {
		return nil, err
	}
	created, err := tpm2.CreatePrimary{PrimaryHandle: hierarchy, InPublic: tpm2.New2B(template)}.Execute(t)
	if err != nil {
		return nil, err
	}
	saved, err := tpm2.ContextSave{SaveHandle: created.ObjectHandle}.Execute(t)
	if err = cmp.Or(err, t.flush(created.ObjectHandle)); err != nil {
		return nil, err
	}
	k, err := newKey(created.OutPublic, created.Name)
	if err != nil {
		return nil, err
	}
	k.saved, t.derived[id] = &saved.Context, k
	return k, nil
}

// with gives the key's handle, with an empty password. It leaves nothing loaded, since without a
// resource manager nothing else would free it.
func (t *TPM) with(k *key, use func(tpm2.AuthHandle) error) error {
	handle := tpm2.AuthHandle{Handle: k.handle, Name: k.name, Auth: tpm2.PasswordAuth(nil)}
	if k.saved == nil {
		return use(handle)
	}
	loaded, err := tpm2.ContextLoad{Context: *k.saved}.Execute(t)
	if err != nil {
		return err
	}
	handle.Handle = loaded.LoadedHandle
	return cmp.Or(use(handle), t.flush(handle.Handle))
}

func (t *TPM) flush(handle tpm2.TPMHandle) error {
	_, err := tpm2.FlushContext{FlushHandle: handle}.Execute(t)
	return err
}
