// Package kube is the plumbing for reading and writing the Kubernetes API that the controllers
// and the servers share. It decides nothing about keys, nodes or images.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Manager is a field manager. Each field of our objects has one.
type Manager string

// The field managers.
const (
	OperatorManager Manager = "trusted-cluster-operator"
	BrokerManager   Manager = "tec-broker"
	EnrollManager   Manager = v1alpha1.EnrollManager
	// AdminManager writes what an administrator asks of tec.
	AdminManager Manager = "tec"
	// BindingManager writes a Machine's binding, whichever program decides it.
	BindingManager Manager = "tec-binding"
	// BackupManager records backups, and RetentionManager the number of retained keys.
	BackupManager    Manager = "tec-backup"
	RetentionManager Manager = "tec-retention"
	// BanManager writes the cluster object's status.bannedEKs.
	BanManager Manager = "tec-ban"
	// NodesManager writes the cluster object's status.nodes and its condition, and where our pods run.
	NodesManager Manager = "tec-nodes"
	// TrusteeManager writes the cluster object's conditions about Trustee.
	TrusteeManager Manager = "tec-trustee"
)

// Scheme knows every kind that we read or write.
var Scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, authenticationv1.AddToScheme, admissionv1.AddToScheme,
		certificatesv1.AddToScheme, coordinationv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(s))
	return s
}()

// Cluster is short for the cluster object.
type Cluster = v1alpha1.TrustedExecutionCluster

// Target is a cluster and the one namespace that we work in.
type Target struct {
	Config    *rest.Config
	Namespace string
	// KubectlNamespace is the one that kubectl takes when it is given none.
	KubectlNamespace string
}

const podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// Connect finds the cluster as kubectl does. With no namespace given it takes the
// context's, then the pod's, then our default.
func Connect(kubeconfig, context, namespace string) (Target, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return Target{}, fmt.Errorf("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return Target{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.QPS = -1 // the API server's own priority and fairness does the limiting
	// It warns of upstream's finalizer names, which we must keep, on every create.
	config.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})

	if raw, err := loader.RawConfig(); err == nil && raw.Contexts[cmp.Or(context, raw.CurrentContext)] != nil {
		namespace = cmp.Or(namespace, raw.Contexts[cmp.Or(context, raw.CurrentContext)].Namespace)
	} else if pod, err := os.ReadFile(podNamespaceFile); err == nil {
		namespace = cmp.Or(namespace, strings.TrimSpace(string(pod)))
	}
	kubectls, _, err := loader.Namespace()
	return Target{Config: config, Namespace: cmp.Or(namespace, v1alpha1.DefaultNamespace), KubectlNamespace: kubectls}, err
}

// Client reads and writes the API server directly.
type Client struct {
	client.WithWatch
	Target
	Manager Manager
}

// NewClient makes a client that writes as the given manager.
func (t Target) NewClient(manager Manager) (*Client, error) {
	c, err := client.NewWithWatch(t.Config, client.Options{Scheme: Scheme, FieldOwner: string(manager)})
	if err != nil {
		return nil, err
	}
	return &Client{WithWatch: c, Target: t, Manager: manager}, nil
}

// Key names an object in our namespace.
func (c *Client) Key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: c.Namespace, Name: name}
}

// ListHere lists our namespace.
func (c *Client) ListHere(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return c.List(ctx, list, append(opts, client.InNamespace(c.Namespace))...)
}

// Stream is ListHere for one of our kinds, with no options. It decodes as the answer arrives, which shortens the wait for a large fleet.
func (c *Client) Stream(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
	kind := v1alpha1.GroupVersion.WithKind(strings.TrimSuffix(KindOf(list), "List"))
	mapping, err := c.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	api, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return err
	}
	body, err := api.RESTClient().Get().AbsPath("apis", kind.Group, kind.Version).Namespace(c.Namespace).Resource(mapping.Resource.Resource).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	return jsonv2.UnmarshalRead(body, list)
}

// Lister is ListHere, or a Pass's List, ListCached or Peek.
type Lister func(context.Context, client.ObjectList, ...client.ListOption) error

// Pointers gives the address of each item of a list.
func Pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}

// WhoAmI is the client's name as the API server knows it.
func (c *Client) WhoAmI(ctx context.Context) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	err := c.Create(ctx, review)
	return review.Status.UserInfo.Username, err
}

// Knows reports whether the cluster has the CRD of one of our kinds.
func (c *Client) Knows(kind string) bool {
	_, err := c.RESTMapper().RESTMapping(v1alpha1.GroupVersion.WithKind(kind).GroupKind(), v1alpha1.GroupVersion.Version)
	return err == nil
}
