package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// NewCluster is a cluster object for stock nodes, whose servers are on free ports of a loopback address.
func NewCluster(namespace, host string) (*v1alpha1.TrustedExecutionCluster, error) {
	ports, err := FreePorts(host, 3)
	if err != nil {
		return nil, err
	}
	return &v1alpha1.TrustedExecutionCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "trusted-execution-cluster", Namespace: namespace},
		Spec: v1alpha1.TrustedExecutionClusterSpec{
			Profile:        v1alpha1.ProfileStock,
			TrusteeKbsPort: ports[0], RegisterServerPort: ports[1], AttestationKeyRegisterPort: ports[2],
			PublicTrusteeAddr: Address(host, ports[0]), PublicAttestationKeyRegisterAddr: Address(host, ports[2]),
		},
	}, nil
}

// Address is host:port.
func Address(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// Get fetches a URL, and fails on any status but 200.
func Get(ctx context.Context, url string) ([]byte, error) {
	return GetWith(ctx, http.DefaultClient, url)
}

// GetWith is Get through the given client.
func GetWith(ctx context.Context, c *http.Client, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return body, err
}

// Enrolment is what the registration server tells a new node.
type Enrolment struct {
	Ignition []byte
	// RawConfig is the pin's config as Ignition passes it to clevis.
	RawConfig string
	pin.Config
	ID string
}

// Enrol does what Ignition does first.
func Enrol(ctx context.Context, registerURL string) (Enrolment, error) {
	return EnrolWith(ctx, http.DefaultClient, registerURL)
}

// EnrolWith is Enrol through a client that trusts the server's CA.
func EnrolWith(ctx context.Context, c *http.Client, registerURL string) (Enrolment, error) {
	body, err := GetWith(ctx, c, registerURL+"/ignition-clevis-pin-trustee")
	if err != nil {
		return Enrolment{}, err
	}
	var config ignition.Config
	if err := json.Unmarshal(body, &config); err != nil {
		return Enrolment{}, err
	}
	if luks := config.Storage.Luks; len(luks) != 1 || luks[0].Clevis.Custom.Config == nil {
		return Enrolment{}, errors.New("the Ignition config has no LUKS volume with a custom pin")
	}
	e := Enrolment{Ignition: body, RawConfig: *config.Storage.Luks[0].Clevis.Custom.Config}
	if e.Config, err = pin.ParseConfig([]byte(e.RawConfig)); err != nil {
		return Enrolment{}, err
	}
	e.ID = path.Base(path.Dir(e.Path))
	return e, nil
}

// Register sends an attestation key to the client's URL, as the stock pin does.
func Register(ctx context.Context, c *agent.Client, akPEM, machineID string) error {
	_, err := c.Enrol(ctx, pin.RegisterRequest{AttestationKey: akPEM, UUID: machineID}, nil)
	return err
}
