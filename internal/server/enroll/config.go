package enroll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

func (s *Server) pinConfig(ctx context.Context, spec v1alpha1.TrustedExecutionClusterSpec, id string) (pin.Config, error) {
	if spec.PublicTrusteeAddr == "" {
		return pin.Config{}, errors.New("the TrustedExecutionCluster has no spec.publicTrusteeAddr yet")
	}
	broker, err := s.endpoint(ctx, spec.PublicTrusteeAddr, component.Broker.TLSSecret(spec))
	if err != nil {
		return pin.Config{}, fmt.Errorf("spec.publicTrusteeAddr: %w", err)
	}
	config := pin.Config{Settings: pin.Settings{Path: kbs.ResourcePath(id)}}
	if config.Servers, err = withOthers(broker, spec); err != nil {
		return pin.Config{}, err
	}
	if given := spec.Enrollment.UnlockRounds; given != nil {
		rounds, err := pin.ParseRounds(given.String())
		if config.Rounds = &rounds; err != nil {
			return pin.Config{}, fmt.Errorf("spec.enrollment.unlockRounds: %w", err)
		}
	}
	if spec.PublicAttestationKeyRegisterAddr != "" {
		chain, err := certs.ReadPEM([]byte(spec.Enrollment.EKChain))
		if spec.Enrollment.EKChain != "" && err != nil {
			return pin.Config{}, fmt.Errorf("spec.enrollment.ekChain %w", err)
		}
		register, err := s.endpoint(ctx, spec.PublicAttestationKeyRegisterAddr, component.AKRegister.TLSSecret(spec))
		if err != nil {
			return pin.Config{}, fmt.Errorf("spec.publicAttestationKeyRegisterAddr: %w", err)
		}
		register.URL += RegisterPath
		config.AttestationKey = &pin.AttestationKey{Registration: pin.Registration{Server: register, UUID: id, EKChain: string(chain.PEM())}}
	}
	return config, nil
}

// endpoint fails, and never falls back to plain HTTP, if a named CA is unusable:
// the node would keep that for life.
func (s *Server) endpoint(ctx context.Context, address, secret string) (pin.Server, error) {
	host, err := pin.ParseAddress(address)
	if err != nil {
		return pin.Server{}, err
	}
	if secret == "" {
		return pin.Server{URL: "http://" + host}, nil
	}
	ca, err := s.readCA(ctx, secret)
	if err != nil {
		return pin.Server{}, fmt.Errorf("reading ca.crt of the Secret %s: %w", secret, err)
	}
	roots, err := certs.ReadPEM(ca)
	if err != nil {
		return pin.Server{}, fmt.Errorf("ca.crt of the Secret %s %w", secret, err)
	}
	return pin.Server{URL: "https://" + host, Cert: string(roots.PEM())}, nil
}

// ignitionConfig uses spec 3.6.0, the oldest that can express it. LUKS came in
// 3.2.0, but up to 3.5.0 a custom pin must be tpm2, tang or sss.
func ignitionConfig(settings pin.Config, volumes []pin.Volume) (*ignition.Config, error) {
	encoded, err := json.Marshal(settings)
	config := &ignition.Config{Ignition: ignition.Ignition{Version: ignition.MaxVersion.String()}}
	for _, v := range volumes {
		config.Storage.Luks = append(config.Storage.Luks, ignition.Luks{
			Name: v.Name, Label: new(pin.LabelPrefix + v.Name), Device: &v.Device, WipeVolume: new(true),
			Clevis: ignition.Clevis{Custom: ignition.ClevisCustom{Pin: new(pin.Name), Config: new(string(encoded)), NeedsNetwork: new(true)}},
		})
		if v.Format != pin.NoFormat {
			config.Storage.Filesystems = append(config.Storage.Filesystems, ignition.Filesystem{
				Device: "/dev/mapper/" + v.Name, Format: &v.Format, Label: &v.Name, WipeFilesystem: new(true),
			})
		}
	}
	return config, err
}
