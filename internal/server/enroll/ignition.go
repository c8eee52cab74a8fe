package enroll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"
	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// IgnitionPath is the route that a node's Ignition config merges.
const IgnitionPath = "/ignition-clevis-pin-trustee"

// keyWait is how long an answer is held for the operator to make the key.
const keyWait = 6 * time.Second

// A node presents its join token in a header, which unlike a URL is not logged.
const tokenHeader, tokenScheme = "Authorization", "Bearer "

type tokenError struct{ error }

type ignitionError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// IgnitionHandler serves the registration server's routes.
func (s *Server) IgnitionHandler() http.Handler {
	mux, count := httpd.NewMux(s.ready), metrics.Enrolment("ignition")
	mux.HandleFunc("GET "+IgnitionPath, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet { // a probe's HEAD must not make a Machine
			w.Header().Set("Allow", http.MethodGet)
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
		defer cancel()
		config, err := s.enrol(ctx, strings.TrimSpace(strings.TrimPrefix(r.Header.Get(tokenHeader), tokenScheme)))
		if err != nil {
			// Ignition retries a 5xx, and gives up for good on anything lower. No wait makes a token valid.
			status := http.StatusServiceUnavailable
			if _, final := errors.AsType[tokenError](err); final {
				status = http.StatusForbidden
			}
			s.Log.Warn("cannot enrol a node", "remote", r.RemoteAddr, "error", err)
			count(status)
			httpd.WriteJSON(w, status, ignitionError{status, err.Error()})
			return
		}
		count(http.StatusOK)
		httpd.WriteJSON(w, http.StatusOK, config)
	})
	return mux
}

// enrol creates nothing until the whole answer is ready.
func (s *Server) enrol(ctx context.Context, presented string) (*ignition.Config, error) {
	if err := s.Backlog.room(); err != nil {
		return nil, err
	}
	leave, err := s.Backlog.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	cluster, err := s.owner(ctx)
	if err != nil {
		return nil, err
	}
	token, err := s.admit(ctx, cluster, presented)
	if err != nil {
		return nil, err
	}
	id := uuid.NewString()
	settings, err := s.pinConfig(ctx, cluster.Spec, id)
	if err != nil {
		return nil, err
	}
	config, err := ignitionConfig(settings)
	if err != nil {
		return nil, err
	}

	machine := &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Name: v1alpha1.MachineName(id), Namespace: s.Client.Namespace,
			Labels:     map[string]string{v1alpha1.PendingLabel: "true"},
			Finalizers: []string{v1alpha1.MachineFinalizer},
		},
		Spec: v1alpha1.MachineSpec{ID: id},
	}
	machine.SetState(v1alpha1.MachineState{New: true, Token: token, Scheme: component.Scheme(cluster.Spec)})
	if kube.SetOwner(machine, cluster); fleet.UpToDate(cluster) {
		machine.Migrate()
		machine.EndFormat1()
	}
	if err := s.Client.Create(ctx, machine); err != nil {
		return nil, fmt.Errorf("creating the Machine: %w", err)
	}
	s.Log.Info("enrolled", "machine", machine.Name)
	s.awaitKey(ctx, machine)
	return config, nil
}

// admit says why the cluster takes no such node, or else gives the id of its join token if that counts.
func (s *Server) admit(ctx context.Context, cluster *kube.Cluster, presented string) (token v1alpha1.TokenID, err error) {
	spec := cluster.Enrollment()
	if spec.Mode == v1alpha1.EnrollToken || (spec.Mode.TakesTokens() && presented != "") {
		known, err := tokens.Read(ctx, s.Client)
		if err != nil {
			return "", err
		} else if token, err = known.Check(presented, time.Now()); err != nil && spec.Mode == v1alpha1.EnrollToken {
			return "", tokenError{err}
		}
	}
	if h := release.Hinders(cluster.Spec); h != nil && h.Total {
		return "", errors.New(h.Message)
	} else if n := s.Backlog.all.Load(); n >= int64(spec.MaxMachines) {
		return "", fmt.Errorf("there are %d Machines, which is the limit; an administrator must delete some, or raise spec.enrollment.maxMachines", n)
	}
	return token, cluster.RetentionFull()
}

// awaitKey lets the operator finish with the Machine before the node's next
// request touches it. If that takes long, the node's own retries cover it.
func (s *Server) awaitKey(ctx context.Context, machine *v1alpha1.Machine) {
	ctx, cancel := context.WithTimeout(ctx, keyWait)
	defer cancel()
	w, err := s.Client.Watch(ctx, &v1alpha1.MachineList{}, client.InNamespace(machine.Namespace),
		client.MatchingFields{"metadata.name": machine.Name},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: machine.ResourceVersion}})
	if err != nil {
		return
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		if m, ok := event.Object.(*v1alpha1.Machine); !ok || m.Status.Key != nil {
			return
		}
	}
}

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
	if spec.PublicAttestationKeyRegisterAddr != "" {
		register, err := s.endpoint(ctx, spec.PublicAttestationKeyRegisterAddr, component.AKRegister.TLSSecret(spec))
		if err != nil {
			return pin.Config{}, fmt.Errorf("spec.publicAttestationKeyRegisterAddr: %w", err)
		}
		register.URL += RegisterPath
		config.AttestationKey = &pin.AttestationKey{Registration: pin.Registration{Server: register, UUID: id}}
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
	if ca = pin.Certificates(ca); len(ca) == 0 {
		return pin.Server{}, fmt.Errorf("ca.crt of the Secret %s holds no PEM certificate", secret)
	}
	return pin.Server{URL: "https://" + host, Cert: string(ca)}, nil
}

// ignitionConfig uses spec 3.6.0, the oldest that can express it. LUKS came in
// 3.2.0, but up to 3.5.0 a custom pin must be tpm2, tang or sss.
func ignitionConfig(settings pin.Config) (*ignition.Config, error) {
	encoded, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	return &ignition.Config{
		Ignition: ignition.Ignition{Version: ignition.MaxVersion.String()},
		Storage: ignition.Storage{
			Luks: []ignition.Luks{{
				Name: "root", Label: new("root"), Device: new("/dev/disk/by-partlabel/root"), WipeVolume: new(true),
				Clevis: ignition.Clevis{Custom: ignition.ClevisCustom{Pin: new(pin.Name), Config: new(string(encoded)), NeedsNetwork: new(true)}},
			}},
			Filesystems: []ignition.Filesystem{{
				Device: "/dev/mapper/root", Format: new("ext4"), Label: new("root"), WipeFilesystem: new(true),
			}},
		},
	}, nil
}
