package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/metrics"
	"github.com/tecoperator/tec-operator/internal/pin"
	"github.com/tecoperator/tec-operator/internal/serve"
)

// RegisterPath is the route that takes a node's attestation key.
const RegisterPath = "/register-ak"

const maxRegisterBody = 64 << 10

// RegisterHandler serves the attestation key registration server's routes.
func (s *Server) RegisterHandler() http.Handler {
	mux, count := serve.NewMux(s.ready), metrics.Enrolment("register")
	mux.HandleFunc("PUT "+RegisterPath, func(w http.ResponseWriter, r *http.Request) {
		status, message := s.register(w, r)
		answer := pin.RegisterAnswer{Status: "success", Message: message}
		if status != http.StatusCreated {
			answer.Status = "error"
			s.Log.Warn("refused a key", "status", status, "remote", r.RemoteAddr, "detail", message)
		}
		count(status)
		serve.WriteJSON(w, status, answer)
	})
	return mux
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) (status int, message string) {
	var req pin.RegisterRequest
	if bad := serve.ReadJSON(w, r, maxRegisterBody, &req); bad != nil {
		return bad.Status, bad.Message
	}
	given := cmp.Or(req.AttestationKey, req.PublicKey)
	if given == "" {
		return http.StatusBadRequest, `the body has no "attestation_key"`
	}
	key, err := evidence.ParseAKPEM(given)
	if err != nil {
		return http.StatusBadRequest, err.Error()
	}
	id := kube.MachineID(req.UUID)
	if id != "" && !kube.ValidID(id) {
		return http.StatusBadRequest, fmt.Sprintf("the uuid %.64q cannot be a machine id: it needs letters, digits, hyphens and dots only", id)
	}

	ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
	defer cancel()
	var filed *v1alpha1.AttestationKey
	err = retry.OnError(retry.DefaultRetry, kube.Raced, func() (err error) {
		filed, err = s.file(ctx, key, id)
		return err
	})
	if err != nil {
		return http.StatusServiceUnavailable, err.Error()
	}
	switch v1alpha1.Claim(filed.Annotations[v1alpha1.ClaimAnnotation]) {
	case v1alpha1.ClaimContested:
		return http.StatusConflict, fmt.Sprintf("machine %s is not open to the key %s, which waits for an administrator as AttestationKey %s",
			id, key.Fingerprint(), filed.Name)
	case v1alpha1.ClaimEarly:
		return http.StatusCreated, "the key waits for its Machine as AttestationKey " + filed.Name
	}
	return http.StatusCreated, ""
}

// file binds the key if its Machine admits it, and stores it either way. It
// returns the AttestationKey as it would be created now. Every step can be
// repeated, so a node whose answer was lost just asks again.
func (s *Server) file(ctx context.Context, key evidence.AK, id string) (*v1alpha1.AttestationKey, error) {
	fingerprint := key.Fingerprint()
	ak := &v1alpha1.AttestationKey{
		ObjectMeta: metav1.ObjectMeta{
			Name:      "ak-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(id+"/"+string(fingerprint))).String(),
			Namespace: s.Client.Namespace,
		},
		Spec: v1alpha1.AttestationKeySpec{PublicKey: key.PEM(), UUID: id},
	}

	var machine v1alpha1.Machine
	admission := kube.NotYet
	if id != "" {
		// A Machine under any other name is matched by the operator.
		err := s.Client.Get(ctx, s.Client.Key(v1alpha1.MachineName(id)), &machine)
		if err == nil && machine.Spec.ID == id {
			admission = kube.Admit(&machine, fingerprint, true)
		} else if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the Machine: %w", err)
		}
	}

	if admission == kube.Admitted {
		if !machine.BoundTo(fingerprint) {
			if err := s.Client.Bind(ctx, &machine, fingerprint); err != nil {
				return nil, err
			}
			s.Log.Info("bound", "machine", machine.Name, "ak", fingerprint)
		}
		kube.SetOwner(ak, &machine)
	} else {
		cluster, err := s.owner(ctx)
		if err != nil {
			return nil, err
		}
		claim := v1alpha1.ClaimEarly
		if admission == kube.Closed {
			claim = v1alpha1.ClaimContested
		}
		ak.Annotations = map[string]string{v1alpha1.ClaimAnnotation: string(claim)}
		kube.SetOwner(ak, cluster)
	}
	return ak, s.store(ctx, ak)
}

func (s *Server) store(ctx context.Context, ak *v1alpha1.AttestationKey) error {
	var existing v1alpha1.AttestationKey
	switch err := s.Client.Get(ctx, s.Client.Key(ak.Name), &existing); {
	case apierrors.IsNotFound(err):
		if err := s.Client.Create(ctx, ak); err != nil {
			return fmt.Errorf("creating the AttestationKey: %w", err)
		}
	case err != nil:
		return fmt.Errorf("reading the AttestationKey: %w", err)
	case existing.DeletionTimestamp != nil:
		return errors.New("the AttestationKey " + ak.Name + " is being deleted; try again")
	case existing.Spec != ak.Spec:
		return errors.New("the AttestationKey " + ak.Name + " has been edited; an administrator must delete it first")
	}
	return nil
}
