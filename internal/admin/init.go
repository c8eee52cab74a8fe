package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/version"
)

// Setup is what "tec init" is told.
type Setup struct {
	Namespace string
	// Host is where nodes reach the servers. Ports are theirs, in the order of component.Servers, or empty.
	Host  string
	Ports []int32
	Stock bool
	// Identity is the file with the age identity. It is made if it is missing.
	Identity string
	// Image is the operator's, or empty to leave an operator that is there as it is. Embedded installs none.
	Image    string
	Embedded bool
	// Tell hears of each step.
	Tell func(string)
}

// Cluster is the cluster object of a new installation.
func (s Setup) Cluster(recipients []string) *kube.Cluster {
	c := &kube.Cluster{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.ClusterKind},
		ObjectMeta: metav1.ObjectMeta{Name: "trusted-execution-cluster", Namespace: s.Namespace},
	}
	if c.Spec.Recovery.Recipients = recipients; len(s.Ports) > 0 {
		c.Spec.TrusteeKbsPort, c.Spec.RegisterServerPort, c.Spec.AttestationKeyRegisterPort = s.Ports[0], s.Ports[1], s.Ports[2]
	}
	if s.Stock {
		c.Spec.Profile = v1alpha1.ProfileStock
	}
	c.Spec.PublicTrusteeAddr, c.Spec.PublicAttestationKeyRegisterAddr = s.address(component.Broker, c), s.address(component.AKRegister, c)
	return c
}

func (s Setup) address(server *component.Server, c *kube.Cluster) string {
	return net.JoinHostPort(s.Host, fmt.Sprint(server.ServicePort(c.Spec)))
}

// Manifests are all that comes before the cluster object.
func (s Setup) Manifests() ([]manifests.Object, error) {
	return manifests.Objects(s.Namespace, cmp.Or(s.Image, version.Image()), !s.Embedded)
}

// Init makes whatever is missing. It checks an installation that is there before it changes anything.
func Init(ctx context.Context, c *kube.Client, s Setup) error {
	have, err := fleet.ReadCluster(ctx, c.ListHere)
	if err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	var known []string
	if have != nil {
		if err := s.agreesWith(have); err != nil {
			return err
		}
		known = have.Spec.Recovery.Recipients
	}
	recipients, err := backup.EnsureIdentity(s.Identity, known, s.Tell)
	if err != nil {
		return err
	} else if err := s.install(ctx, c); err != nil {
		return err
	}
	// The signer comes first, so that the identity can name it before any operator runs.
	signer, err := ensureSigner(ctx, c)
	if err != nil {
		return err
	} else if err := backup.NameSigner(s.Identity, signer); err != nil {
		return err
	}
	return s.ensureCluster(ctx, c, have, recipients)
}

func (s Setup) agreesWith(have *kube.Cluster) error {
	if have.DeletionTimestamp != nil {
		return fmt.Errorf("the cluster object %s is being deleted; wait until it has gone", have.Name)
	}
	if address := component.Broker.Address(have.Spec); address != "" && (&url.URL{Host: address}).Hostname() != s.Host {
		return fmt.Errorf("nodes reach this cluster's broker at %s, and keep that for life; give that host as --address", address)
	}
	if s.Stock && !have.Spec.IsStock() && !have.Spec.NeedsRecipients() {
		return errors.New("this cluster is on the defaults, and --stock would let anyone enrol; if you mean that, set its spec.profile to Stock")
	}
	for i, port := range s.Ports {
		if server := component.Servers[i]; server.ServicePort(have.Spec) != port {
			return fmt.Errorf("this cluster's %s has the port %d, which cannot change; leave --ports out", server.Command, server.ServicePort(have.Spec))
		}
	}
	return nil
}

// install leaves an operator that is there to whatever installed it, unless it is given an image.
func (s Setup) install(ctx context.Context, c *kube.Client) error {
	objects, err := s.Manifests()
	if err != nil {
		return err
	}
	err = c.Get(ctx, c.Key(component.OperatorName), &appsv1.Deployment{})
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	keep := err == nil && s.Image == ""
	for _, o := range objects {
		if keep && o.GetNamespace() != "" {
			continue
		} else if keep || o.GetKind() == "Namespace" {
			err = client.IgnoreAlreadyExists(c.Create(ctx, o))
		} else {
			err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(o), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("installing the %s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	if keep {
		s.Tell("the operator that is installed stays as it is; --image replaces it")
	}
	return nil
}

func ensureSigner(ctx context.Context, c *kube.Client) (v1alpha1.Signer, error) {
	secret := &corev1.Secret{}
	err := c.Get(ctx, c.Key(component.SignerSecret), secret)
	if apierrors.IsNotFound(err) {
		// One that has been deleted comes back from retention, as the operator would have it.
		if secret, err = keys.Last(ctx, c, component.SignerSecret); err != nil {
			return "", err
		}
		secret = cmp.Or(secret, backup.NewSigner())
		secret.ObjectMeta = metav1.ObjectMeta{Name: component.SignerSecret, Namespace: c.Namespace, Labels: kube.RoleLabels(v1alpha1.RoleBackupSigner)}
		if err = c.Create(ctx, secret); apierrors.IsAlreadyExists(err) {
			return ensureSigner(ctx, c)
		}
	}
	if err == nil && backup.SignerIn(secret) == "" {
		err = errors.New("the Secret " + component.SignerSecret + " holds no signing key; restore it from a backup, or delete it")
	}
	return backup.SignerIn(secret), err
}

func (s Setup) ensureCluster(ctx context.Context, c *kube.Client, have *kube.Cluster, recipients []string) error {
	strict := client.FieldValidation(metav1.FieldValidationStrict)
	// New CRDs take a moment to be served.
	again := func(err error) bool {
		return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || apierrors.IsConflict(err)
	}
	err := retry.OnError(wait.Backoff{Duration: 250 * time.Millisecond, Steps: 40}, again, func() (err error) {
		if have == nil {
			return c.Create(ctx, s.Cluster(recipients), strict)
		} else if have, err = fleet.FindCluster(ctx, c); err != nil {
			return err
		}
		want := have.DeepCopy()
		if want.Spec.PublicTrusteeAddr = cmp.Or(want.Spec.PublicTrusteeAddr, s.address(component.Broker, have)); s.Stock {
			want.Spec.Profile = v1alpha1.ProfileStock
		}
		if len(want.Spec.Recovery.Recipients) == 0 {
			want.Spec.Recovery.Recipients = slices.Clone(recipients)
		}
		return c.Patch(ctx, want, client.MergeFromWithOptions(have, client.MergeFromWithOptimisticLock{}), strict)
	})
	if apierrors.IsBadRequest(err) {
		return fmt.Errorf("%w; upgrade the operator first, or give --image", err)
	}
	return err
}
