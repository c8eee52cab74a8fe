package enroll

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"
	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// keyWait is how long an answer is held for the operator to make the key.
const keyWait = 6 * time.Second

// A node presents its join token in a header, which unlike a URL is not logged.
const tokenHeader, tokenScheme = "Authorization", "Bearer "

// finalError is one that no wait cures.
type finalError struct {
	error
	status int
}

type ignitionError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// IgnitionHandler serves the registration server's routes.
func (s *Server) IgnitionHandler() http.Handler {
	mux, count := httpd.NewMux(s.ready), metrics.Enrolment("ignition")
	mux.HandleFunc("GET "+pin.IgnitionPath, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet { // a probe's HEAD must not make a Machine
			w.Header().Set("Allow", http.MethodGet)
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
		defer cancel()
		config, err := s.enrol(ctx, r)
		if err != nil {
			s.Log.Warn("cannot enrol a node", "remote", r.RemoteAddr, "error", err)
		}
		count(reply(w, config, err))
	})
	mux.HandleFunc("GET "+pin.PreviewPath, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
		defer cancel()
		preview, err := s.preview(ctx, r)
		reply(w, preview, err)
	})
	return mux
}

// reply gives the status that it has sent.
func reply[T any](w http.ResponseWriter, body *T, err error) int {
	if err == nil {
		httpd.WriteJSON(w, http.StatusOK, body)
		return http.StatusOK
	}
	// Ignition retries a 5xx, and gives up for good on anything lower.
	status := http.StatusServiceUnavailable
	if final, ok := errors.AsType[finalError](err); ok {
		status = final.status
	}
	httpd.WriteJSON(w, status, ignitionError{status, err.Error()})
	return status
}

// admission is the join token that a node came with, if that counts.
type admission struct {
	token  v1alpha1.TokenID
	labels labels.Set
}

// admitted runs next, in its turn, if the cluster takes the node that asks.
func admitted[T any](ctx context.Context, s *Server, r *http.Request, next func(*kube.Cluster, admission) (*T, error)) (*T, error) {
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
	by, err := s.admit(ctx, cluster, strings.TrimSpace(strings.TrimPrefix(r.Header.Get(tokenHeader), tokenScheme)))
	if err != nil {
		return nil, err
	}
	return next(cluster, by)
}

// preview is for "tec-agent check". It answers only a node that could have enrolled instead.
func (s *Server) preview(ctx context.Context, r *http.Request) (*pin.Preview, error) {
	return admitted(ctx, s, r, func(cluster *kube.Cluster, _ admission) (*pin.Preview, error) {
		config, err := s.pinConfig(ctx, cluster.Spec, "")
		required := cluster.Spec.OfNewMachines()
		preview := &pin.Preview{
			Brokers: config.Servers, NeedsEventLog: release.NewNeedLogs(cluster.Spec) != "", NeedsSecureBoot: required.SecureBoot,
			NeedsEK: cluster.Spec.EnrollmentMode() == v1alpha1.EnrollEndorsed,
		}
		if key := config.AttestationKey; key != nil {
			preview.Registration = &pin.Server{URL: strings.TrimSuffix(key.Registration.URL, RegisterPath), Cert: key.Registration.Cert}
		}
		return preview, err
	})
}

func (s *Server) enrol(ctx context.Context, r *http.Request) (*ignition.Config, error) {
	volumes, err := pin.ParseVolumes(r.URL.Query()[pin.VolumeParameter])
	if err != nil {
		return nil, finalError{err, http.StatusBadRequest}
	}
	return admitted(ctx, s, r, func(cluster *kube.Cluster, by admission) (*ignition.Config, error) {
		return s.newMachine(ctx, cluster, volumes, by.labels, v1alpha1.MachineState{
			New: true, Token: by.token, Scheme: component.Scheme(cluster.Spec), Ignition: strings.HasPrefix(r.UserAgent(), "Ignition/"),
		})
	})
}

// newMachine creates nothing until the whole answer is ready.
func (s *Server) newMachine(ctx context.Context, cluster *kube.Cluster, volumes []pin.Volume, given labels.Set, state v1alpha1.MachineState) (*ignition.Config, error) {
	id := uuid.NewString()
	settings, err := s.pinConfig(ctx, cluster.Spec, id)
	if err != nil {
		return nil, err
	}
	config, err := ignitionConfig(settings, volumes)
	if err != nil {
		return nil, err
	}

	machine := &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Name: v1alpha1.MachineName(id), Namespace: s.Client.Namespace,
			Labels:     labels.Merge(given, labels.Set{v1alpha1.PendingLabel: "true"}),
			Finalizers: []string{v1alpha1.MachineFinalizer},
		},
		Spec: v1alpha1.MachineSpec{ID: id},
	}
	machine.SetState(state)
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

// admit says why the cluster takes no such node.
func (s *Server) admit(ctx context.Context, cluster *kube.Cluster, presented string) (by admission, err error) {
	spec := cluster.Enrollment()
	if spec.Mode == v1alpha1.EnrollToken || (spec.Mode.TakesTokens() && presented != "") {
		known, err := tokens.Read(ctx, s.Client)
		if err != nil {
			return by, err
		} else if by.token, err = known.Check(presented, time.Now()); err == nil {
			by.labels = known[by.token].Labels
		} else if spec.Mode == v1alpha1.EnrollToken {
			return by, finalError{err, http.StatusForbidden}
		}
	}
	if h := release.Hinders(cluster.Spec); h != nil && h.Total {
		return by, errors.New(h.Message)
	} else if n := s.Backlog.all.Load(); n >= int64(spec.MaxMachines) {
		return by, fmt.Errorf("there are %d Machines, which is the limit; an administrator must delete some, or raise spec.enrollment.maxMachines", n)
	}
	if err := cluster.RetentionFull(); err != nil {
		return by, err
	}
	return by, s.anyImage(ctx)
}

// anyImage keeps a node from wiping its disk while no boot could get a key. The cache may lag behind an approval.
func (s *Server) anyImage(ctx context.Context) error {
	for _, reader := range []client.Reader{s.Clusters, s.Client} {
		var images v1alpha1.ApprovedImageList
		if err := reader.List(ctx, &images, client.InNamespace(s.Client.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("reading the ApprovedImages: %w", err)
		} else if slices.ContainsFunc(kube.Pointers(images.Items), (*v1alpha1.ApprovedImage).Approves) {
			return nil
		}
	}
	return errors.New(`no image is approved yet, so no node could get its key; run "tec approve"`)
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
