// Package harness runs the real parts that the tests, the demo and the benchmarks
// share: a Kubernetes control plane, and nodes with a TPM and a LUKS volume.
// Everything listens on loopback or on a Unix socket.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: [tec-harness]}
- {level: None}
`

const (
	collectorConfig = "collector.kubeconfig"
	ownerPlugin     = "OwnerReferencesPermissionEnforcement"
)

// ControlPlane is etcd, kube-apiserver, the garbage collector and the controllers for certificates, with our CRDs.
type ControlPlane struct {
	// Config and Client are an administrator's, and Kubeconfig is their file.
	Config     *rest.Config
	Client     client.WithWatch
	Kubeconfig string

	// Etcd and APIServer are there to be frozen.
	Etcd, APIServer *Daemon

	env           *envtest.Environment
	pki           *pki
	controller    *Process
	dir, auditLog string
}

// StartControlPlane starts one with its files in dir. Stop it when done.
func StartControlPlane(dir string) (_ *ControlPlane, err error) {
	tools, err := fixture.Setup()
	if err != nil {
		return nil, err
	}
	policy := filepath.Join(dir, "audit-policy.yaml")
	if err := os.WriteFile(policy, []byte(auditPolicy), 0o600); err != nil {
		return nil, err
	}
	cp := &ControlPlane{
		Kubeconfig: filepath.Join(dir, "kubeconfig"), dir: dir, auditLog: filepath.Join(dir, "audit.log"),
		// The CRDs go in before the collector starts, which looks for new kinds only every 30 s.
		env: &envtest.Environment{
			CRDDirectoryPaths: []string{filepath.Join(fixture.Root(), "internal", "install", "manifests", "crds")}, ErrorIfCRDPathMissing: true,
			ControlPlaneStartTimeout: 2 * time.Minute, UseExistingCluster: new(false),
			CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
		},
	}
	if cp.Etcd, err = newDaemon(dir, tools.Etcd); err != nil {
		return nil, err
	} else if cp.APIServer, err = newDaemon(dir, tools.APIServer); err != nil {
		return nil, err
	} else if cp.pki, err = newPKI(dir); err != nil {
		return nil, err
	}
	cp.env.ControlPlane.Etcd = &envtest.Etcd{Path: cp.Etcd.wrapper}
	server := cp.env.ControlPlane.GetAPIServer()
	server.Path, server.CertDir, server.Authn, server.CA = cp.APIServer.wrapper, cp.pki.dir, cp.pki, cp.pki.Cert
	server.Configure().
		Set("authorization-mode", "Node,RBAC").
		Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("service-cluster-ip-range", "10.96.0.0/12").
		Set("feature-gates", "ImageVolume=true").
		Set("enable-admission-plugins", ownerPlugin+",NodeRestriction").
		// All the programs in a test's process share a connection. At its limit of streams, a request can be reset.
		Set("http2-max-streams-per-connection", "10000").
		Set("audit-policy-file", policy).Set("audit-log-path", cp.auditLog).Set("audit-log-maxsize", "100000")
	defer func() {
		if err != nil {
			err = errors.Join(err, cp.Stop())
		}
	}()
	if _, err := cp.env.Start(); err != nil {
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	if err := cp.connect(); err != nil {
		return nil, err
	}
	// The guard knows it by this name.
	user, err := cp.env.AddUser(envtest.User{Name: "system:kube-controller-manager", Groups: []string{"system:masters"}}, nil)
	if err != nil {
		return nil, err
	}
	if kubeconfig, err := user.KubeConfig(); err != nil {
		return nil, err
	} else if err := os.WriteFile(filepath.Join(dir, collectorConfig), kubeconfig, 0o600); err != nil {
		return nil, err
	}
	return cp, cp.startCollector()
}

func (cp *ControlPlane) startCollector() (err error) {
	tools, err := fixture.Setup()
	if err != nil {
		return err
	}
	cp.controller, err = StartProcess(filepath.Join(cp.dir, "controller-manager.log"), nil, tools.ControllerManager,
		"--kubeconfig="+filepath.Join(cp.dir, collectorConfig), "--leader-elect=false", "--secure-port=0", "--controllers=garbagecollector,namespace,job,csrapproving,csrsigning",
		"--cluster-signing-cert-file="+cp.pki.file("ca.crt"), "--cluster-signing-key-file="+cp.pki.file("ca.key"),
		"--kube-api-qps=1000", "--kube-api-burst=1000")
	return err
}

func (cp *ControlPlane) connect() error {
	admin, err := cp.env.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters", "tec-harness"}}, &rest.Config{QPS: -1})
	if err != nil {
		return err
	}
	kubeconfig, err := admin.KubeConfig()
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(os.WriteFile(cp.Kubeconfig, kubeconfig, 0o600), clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	cp.Config = admin.Config()
	cp.Config.WarningHandler = rest.NoWarnings{}
	cp.Client, err = client.NewWithWatch(cp.Config, client.Options{Scheme: scheme, FieldOwner: "administrator"})
	return err
}

// As connects with the rights of a ServiceAccount.
func (cp *ControlPlane) As(namespace, account string) *rest.Config {
	config := rest.CopyConfig(cp.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + namespace + ":" + account
	return config
}

// Stop stops it.
func (cp *ControlPlane) Stop() error {
	if cp.controller != nil {
		cp.controller.Kill()
	}
	for _, d := range []*Daemon{cp.APIServer, cp.Etcd} {
		if d.restarted != nil {
			d.restarted.Kill()
		}
	}
	return cp.env.Stop()
}

// Await asks until check returns nil, and gives its last error if ctx ends first.
func Await(ctx context.Context, check func() error) error {
	for delay := 5 * time.Millisecond; ; delay = min(delay*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		case <-time.After(delay):
		}
	}
}
