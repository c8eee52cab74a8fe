package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"

	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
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
	id := kube.MachineID(req.UUID)
	if id != "" && !kube.ValidID(id) {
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
	endorsement, a := s.examine(ctx, cluster.Spec.Enrollment, req, key, id)
	if a != nil {
		return a
	}
	err = retry.OnError(retry.DefaultRetry, kube.Raced, func() (err error) {
		a, err = s.file(ctx, cluster, v1alpha1.AttestationKeySpec{PublicKey: key.PEM(), UUID: id, Endorsement: endorsement}, key.Fingerprint())
		return err
	})
	if err != nil {
		return refuse(http.StatusServiceUnavailable, err.Error())
	}
	return a
}

// file binds the key if it may be, and stores it either way. Every step can be
// repeated, so a node whose answer was lost just asks again.
func (s *Server) file(ctx context.Context, cluster *kube.Cluster, spec v1alpha1.AttestationKeySpec, key v1alpha1.Fingerprint) (*answer, error) {
	id := spec.UUID
	ak := &v1alpha1.AttestationKey{
		ObjectMeta: metav1.ObjectMeta{Name: kube.FiledName(id, key), Namespace: s.Client.Namespace},
		Spec:       spec,
	}
	var machine v1alpha1.Machine
	admission := kube.NotYet
	if id != "" {
		// A Machine under any other name is matched by the operator.
		err := s.Client.Get(ctx, s.Client.Key(v1alpha1.MachineName(id)), &machine)
		if err == nil && machine.Spec.ID == id {
			admission = kube.Admit(&machine, key, true)
		} else if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the Machine: %w", err)
		}
	}

	var stored v1alpha1.AttestationKey
	if err := s.Client.Get(ctx, s.Client.Key(ak.Name), &stored); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the AttestationKey: %w", err)
	}
	ak.Spec.Endorsement = standing(cluster.Spec.Enrollment, spec.Endorsement, &stored, &machine, key)
	if banned := ek.BanKey(cluster.Spec.Enrollment, &machine, key, ak.Spec.Endorsement); banned != nil {
		return refuse(http.StatusForbidden, banned.Message), nil
	}

	var objection *ek.Objection
	if !machine.Chose(key) {
		objection = ek.Vet(cluster.Spec.Enrollment, ak.Spec.Endorsement, time.Now())
	}
	a, claim := accept(http.StatusCreated, "the key waits for its Machine as AttestationKey "+ak.Name), v1alpha1.ClaimEarly
	switch {
	case admission == kube.Closed:
		claim = v1alpha1.ClaimContested
		a = refuse(http.StatusConflict, fmt.Sprintf("machine %s is not open to the key %s, which waits for an administrator as AttestationKey %s", id, key, ak.Name))
	case objection != nil:
		// A success, so that the node goes on to ask for its key until it is approved.
		a = accept(http.StatusAccepted, fmt.Sprintf("%s: %s It waits for: tec approve --key %s", objection.Reason, objection.Message, ak.Name))
	case admission == kube.Admitted:
		if !machine.BoundTo(key) {
			if err := s.Client.Bind(ctx, &machine, key, ek.ProvenEK(ak.Spec.Endorsement)); err != nil {
				return nil, err
			}
			s.Log.Info("bound", "machine", machine.Name, "ak", key)
		}
		kube.SetOwner(ak, &machine)
		return accept(http.StatusCreated, ""), s.store(ctx, ak, &stored)
	}
	ak.Annotations = map[string]string{v1alpha1.ClaimAnnotation: string(claim)}
	kube.SetOwner(ak, cluster)
	return a, s.store(ctx, ak, &stored)
}

// store creates ak if existing is empty, and otherwise records its proof.
func (s *Server) store(ctx context.Context, ak, existing *v1alpha1.AttestationKey) error {
	switch {
	case existing.UID == "":
		if err := s.Backlog.room(); err != nil && ak.Annotations[v1alpha1.ClaimAnnotation] != "" {
			return err
		} else if err := s.Client.Create(ctx, ak); err != nil {
			return fmt.Errorf("creating the AttestationKey: %w", err)
		}
	case existing.DeletionTimestamp != nil:
		return errors.New("the AttestationKey " + ak.Name + " is being deleted; try again")
	case existing.Spec.PublicKey != ak.Spec.PublicKey || existing.Spec.UUID != ak.Spec.UUID:
		return errors.New("the AttestationKey " + ak.Name + " has been edited; an administrator must delete it first")
	case ek.ProvenEK(ak.Spec.Endorsement) != "" && !reflect.DeepEqual(ak.Spec.Endorsement, existing.Spec.Endorsement):
		proven := existing.DeepCopy()
		proven.Spec.Endorsement = ak.Spec.Endorsement
		return s.Client.Patch(ctx, proven, client.MergeFromWithOptions(existing, client.MergeFromWithOptimisticLock{}))
	}
	return nil
}
