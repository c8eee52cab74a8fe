package ek

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"math/big"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

var oidGoogleInstance = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 1, 21}

// ErrNoInstance is returned for a TPM that does not claim to be a Google VM's.
var ErrNoInstance = errors.New("it names no instance")

// GoogleInstance is the VM that a proven endorsement key's certificate names. Only the authorities
// that the administrator has given as Google's are believed: any other could name any project. e may be nil.
func GoogleInstance(google v1alpha1.GoogleEnrollment, e *v1alpha1.Endorsement, now time.Time) (none v1alpha1.Instance, _ error) {
	if len(google.EndorsementCAs) == 0 || e.ProvenEK() == "" || len(e.Certificates) == 0 {
		return none, ErrNoInstance
	}
	leaf, err := certs.Parse(e.Certificates[0])
	if err != nil {
		return none, err
	}
	i := slices.IndexFunc(leaf.Extensions, func(x pkix.Extension) bool { return x.Id.Equal(oidGoogleInstance) })
	if i < 0 {
		return none, ErrNoInstance
	} else if err := VerifyChain(e.Certificates, google.EndorsementCAs, now); err != nil {
		return none, err
	}
	var named struct {
		Zone          string
		ProjectNumber *big.Int
		Project       string
		ID            *big.Int
		Name          string
		Security      struct {
			Version    int64 `asn1:"explicit,optional,tag:0"`
			Production bool  `asn1:"explicit,optional,tag:1"`
		} `asn1:"explicit,optional,tag:0"`
	}
	if rest, err := asn1.Unmarshal(leaf.Extensions[i].Value, &named); err != nil || len(rest) > 0 || named.Project == "" {
		return none, errors.New("its description of the instance does not parse")
	} else if !named.Security.Production { // Google's own verifier believes no such instance either
		return none, errors.New("it is not from Google's production systems")
	}
	return v1alpha1.Instance{Project: named.Project, ProjectNumber: named.ProjectNumber.String(), Zone: named.Zone, Name: named.Name, ID: named.ID.String()}, nil
}
