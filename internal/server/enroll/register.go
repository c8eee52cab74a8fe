package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// RegisterPath is the route that takes a node's attestation key.
const RegisterPath = "/register-ak"

const maxRegisterBody = 64 << 10

type answer struct {
	status int
	body   pin.RegisterAnswer
}

func refuse(status int, message string) *answer {
	return &answer{status, pin.RegisterAnswer{Status: "error", Message: message}}
}

func accept(status int, message string) *answer {
	return &answer{status, pin.RegisterAnswer{Status: "success", Message: message, Waiting: status == http.StatusAccepted}}
}

// RegisterHandler serves the attestation key registration server's routes.
func (s *Server) RegisterHandler() http.Handler {
	mux, count := httpd.NewMux(s.ready), metrics.Enrolment("register")
	mux.HandleFunc("PUT "+RegisterPath, func(w http.ResponseWriter, r *http.Request) {
		a := s.register(w, r)
		if a.status > http.StatusCreated {
			s.Log.Warn("refused a key", "status", a.status, "remote", r.RemoteAddr, "detail", a.body.Message)
		}
		count(a.status)
		httpd.WriteJSON(w, a.status, a.body)
	})
	return mux
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) *answer {
	var req pin.RegisterRequest
	if bad := httpd.ReadJSON(w, r, maxRegisterBody, &req); bad != nil {
		return refuse(bad.Status, bad.Message)
	}
	given := cmp.Or(req.AttestationKey, req.PublicKey)
	if given == "" {
		return refuse(http.StatusBadRequest, `the body has no "attestation_key"`)
	}
	key, err := evidence.ParseAKPEM(given)
	if err != nil {
		return refuse(http.StatusBadRequest, err.Error())
	}
	id := v1alpha1.AttestationKeySpec{UUID: req.UUID}.MachineID()
	if id != "" && !fleet.ValidID(id) {
		return refuse(http.StatusBadRequest, fmt.Sprintf("the uuid %.64q cannot be a machine id: it needs letters, digits, hyphens and dots only", id))
	}

	ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
	defer cancel()
	leave, err := s.Backlog.enter(ctx)
	if err != nil {
		return refuse(http.StatusServiceUnavailable, err.Error())
	}
	defer leave()
	// A live read, so that no key slips in under a mode that has just been left.
	cluster, err := s.owner(ctx)
	if err != nil {
		return refuse(http.StatusServiceUnavailable, err.Error())
	}
	if a := s.checkVoucher(ctx, req.Voucher, id, key.Fingerprint()); a != nil {
		return a
	}
	endorsement, a := s.examine(ctx, cluster.Enrollment(), req, key, id)
	if a != nil {
		return a
	}
	err = retry.OnError(retry.DefaultRetry, kube.Raced, func() (err error) {
		a, err = s.file(ctx, cluster, v1alpha1.AttestationKeySpec{PublicKey: key.PEM(), UUID: id, Endorsement: endorsement}, key.Fingerprint(), req.Voucher != nil)
		return err
	})
	if err != nil {
		return refuse(http.StatusServiceUnavailable, err.Error())
	}
	return a
}

// file binds the key if it may be, and stores it either way. Every step can be
// repeated, so a node whose answer was lost just asks again.
func (s *Server) file(ctx context.Context, cluster *kube.Cluster, spec v1alpha1.AttestationKeySpec, key v1alpha1.Fingerprint, showsDisk bool) (*answer, error) {
	id := spec.UUID
	ak := &v1alpha1.AttestationKey{ObjectMeta: metav1.ObjectMeta{Name: fleet.FiledName(id, key), Namespace: s.Client.Namespace}, Spec: spec}
	stored := ak.DeepCopy()
	stored.Spec.Endorsement = nil
	in := binding.Input{
		Key: binding.Key{AttestationKey: stored, Fingerprint: key}, Enrollment: cluster.Enrollment(), Filing: true, Brought: spec.Endorsement, Now: time.Now(),
		ShowsDisk: showsDisk,
	}
	if id != "" {
		// A Machine under any other name is matched by the operator.
		m := &v1alpha1.Machine{}
		if err := s.Client.Get(ctx, s.Client.Key(v1alpha1.MachineName(id)), m); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading the Machine: %w", err)
		} else if m.Spec.ID == id {
			in.Machine = m
		}
	}
	if err := s.Client.Get(ctx, s.Client.Key(ak.Name), stored); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the AttestationKey: %w", err)
	}

	if m := in.Machine; m != nil && m.State().Token != "" && in.Enrollment.Mode.TakesTokens() {
		known, err := tokens.Read(ctx, s.Client)
		if err != nil {
			return nil, err
		}
		in.Token = known[m.State().Token]
	}
	if err := binding.MayFile(in); err != nil {
		return refuse(http.StatusForbidden, err.Error()), s.noteRequest(ctx, in)
	}
	d := binding.Decide(in)
	if d.Spend {
		if err := tokens.Spend(ctx, s.Client, in.Machine, in.Now); errors.Is(err, tokens.ErrRefused) {
			return refuse(http.StatusForbidden, err.Error()), nil
		} else if err != nil {
			return nil, err
		}
	}
	var owner client.Object = cluster
	a := accept(http.StatusCreated, "the key waits for its Machine as AttestationKey "+ak.Name)
	switch banned, unvouched := d.Has(binding.Banned), d.Has(binding.Unvouched); {
	case banned != nil:
		return refuse(http.StatusForbidden, banned.Message), nil
	case showsDisk && len(d.Objections) > 0:
		if err := s.roomForNewTPM(ctx, in); err != nil {
			return refuse(http.StatusServiceUnavailable, err.Error()), nil
		}
		a = accept(http.StatusAccepted, "it waits for an administrator, who can run: tec approve --key "+ak.Name)
	case d.Has(binding.Closed) != nil:
		a = refuse(http.StatusConflict, fmt.Sprintf("machine %s is not open to the key %s, which waits for an administrator as AttestationKey %s", id, key, ak.Name))
	case unvouched != nil:
		// A success, so that the node goes on to ask for its key until it is approved.
		a = accept(http.StatusAccepted, fmt.Sprintf("%s: %s", unvouched.Reason, unvouched.Message))
		if err := s.noteRequest(ctx, in); err != nil {
			return nil, err
		}
	case len(d.Objections) == 0:
		a, owner = accept(http.StatusCreated, ""), in.Machine
	}
	if d.Write != nil {
		if err := kube.ApplyStatus(ctx, s.Client, kube.BindingManager, in.Machine, *d.Write); err != nil {
			return nil, err
		}
		s.Log.Info("bound", "machine", in.Machine.Name, "ak", key)
	}
	if ak.Spec.Endorsement, ak.Spec.DiskShown = d.Endorsement, d.DiskShown; fleet.UpToDate(cluster) {
		ak.Migrate()
		ak.EndFormat1()
	}
	ak.SetClaim(d.Claim)
	kube.SetOwner(ak, owner)
	return a, s.store(ctx, ak, stored)
}

// roomForNewTPM takes the place of the backlog's limit, which strangers can reach. Only holders of this very disk can reach this one.
func (s *Server) roomForNewTPM(ctx context.Context, in binding.Input) error {
	var all v1alpha1.AttestationKeyList
	if err := s.Clusters.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("reading the AttestationKeys: %w", err)
	}
	var others []string
	for _, ak := range kube.Pointers(all.Items) {
		key := binding.Key{AttestationKey: ak, Fingerprint: ak.Status.Fingerprint}
		if ak.Spec.UUID == in.Key.Spec.UUID && ak.Name != in.Key.Name && !ak.Grants() && key.IsNewTPM(cmp.Or(in.Machine, &v1alpha1.Machine{})) {
			others = append(others, ak.Name)
		}
	}
	if len(others) >= binding.MaxNewTPMs {
		return fmt.Errorf("%d other TPMs have shown this disk, which is the limit; an administrator must run: kubectl delete ak %s", len(others), strings.Join(others, " "))
	}
	return nil
}

// noteRequest keeps the Machine of a node that is still asking from expiring.
func (s *Server) noteRequest(ctx context.Context, in binding.Input) error {
	m := in.Machine
	if m == nil || !m.RequestIsNews(in.Now) {
		return nil
	}
	before := m.DeepCopy()
	m.Status.LastRequestTime = &metav1.Time{Time: in.Now}
	return s.Client.Status().Patch(ctx, m, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// store creates ak if existing has no UID, and otherwise records its proofs.
func (s *Server) store(ctx context.Context, ak, existing *v1alpha1.AttestationKey) error {
	switch {
	case existing.UID == "":
		if err := s.Backlog.room(); err != nil && ak.Claim() != v1alpha1.ClaimVouched && ak.Spec.DiskShown == nil {
			return err
		} else if err := s.Client.Create(ctx, ak); err != nil {
			return fmt.Errorf("creating the AttestationKey: %w", err)
		}
	case existing.DeletionTimestamp != nil:
		return errors.New("the AttestationKey " + ak.Name + " is being deleted; try again")
	case existing.Spec.PublicKey != ak.Spec.PublicKey || existing.Spec.UUID != ak.Spec.UUID:
		return errors.New("the AttestationKey " + ak.Name + " has been edited; an administrator must delete it first")
	case !ak.Spec.DiskShown.Equal(existing.Spec.DiskShown),
		ak.Spec.Endorsement.ProvenEK() != "" && !reflect.DeepEqual(ak.Spec.Endorsement, existing.Spec.Endorsement):
		proven := existing.DeepCopy()
		proven.Spec.Endorsement, proven.Spec.DiskShown = ak.Spec.Endorsement, ak.Spec.DiskShown
		return s.Client.Change(ctx, existing, proven)
	}
	return nil
}
