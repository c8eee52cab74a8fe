package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// adminTools is a PATH that also has tec and age-keygen.
var adminTools = sync.OnceValue(func() string {
	dir := filepath.Join(workDir, "bin")
	cmd := exec.CommandContext(context.Background(), "go", "install", "filippo.io/age/cmd/age-keygen")
	cmd.Dir, cmd.Env, cmd.Stderr = fixture.Root(), append(os.Environ(), "GOBIN="+dir), os.Stderr
	fixture.Check(cmd.Run())
	return Installed() + ":" + dir + ":" + os.Getenv("PATH")
})

// Desk is an administrator's shell, with tec and age-keygen on its PATH.
type Desk struct {
	*Env
	dir  string
	vars []string
}

// NewDesk makes a Desk with an empty home directory, whose kubeconfig is for the plane and this namespace.
func (e *Env) NewDesk(plane *harness.ControlPlane) *Desk {
	d := &Desk{Env: e, dir: e.TempDir()}
	d.vars = []string{"PATH=" + adminTools(), "HOME=" + d.dir, "KUBECONFIG=" + d.File("kubeconfig")}
	d.Connect(plane)
	return d
}

// File is a path in the home directory.
func (d *Desk) File(name string) string { return filepath.Join(d.dir, name) }

// Set sets an environment variable for later commands.
func (d *Desk) Set(name, value string) { d.vars = append(d.vars, name+"="+value) }

// Connect points the kubeconfig at the plane.
func (d *Desk) Connect(plane *harness.ControlPlane) {
	config := fixture.Must(clientcmd.LoadFromFile(plane.Kubeconfig))
	config.Contexts[config.CurrentContext].Namespace = d.Namespace
	d.Must(clientcmd.WriteToFile(*config, d.File("kubeconfig")))
}

// Try runs a bash script in the home directory, with "y" as its input, and returns its output.
func (d *Desk) Try(script string) (string, error) {
	out, err := harness.Run(d.Context(), d.vars, []byte("y\n"), "bash", "-euo", "pipefail", "-c", "cd \"$HOME\"\n"+script)
	return string(out), err
}

// Shell is Try for a script that must succeed.
func (d *Desk) Shell(script string) string {
	d.Helper()
	out, err := d.Try(script)
	if err != nil {
		d.Fatalf("%s\n%s%v", script, out, err)
	}
	return out
}

// Status is what "tec status" prints, whether or not it finds a problem.
func (d *Desk) Status() string { return d.Shell("tec status || true") }

// Fails is Try for a script that must fail, and print the words.
func (d *Desk) Fails(script string, words ...string) {
	d.Helper()
	out, err := d.Try(script)
	if err == nil {
		d.Fatalf("this succeeded: %s\n%s", script, out)
	}
	d.Contains(out+err.Error(), words...)
}

// Start runs one command in the background, with its output in the file of that name.
func (d *Desk) Start(log, command string) *harness.Process {
	p := fixture.Must(harness.StartProcess(d.File(log), d.vars, "bash", "-c", "exec "+command))
	d.Cleanup(func() {
		if p.Kill(); d.Failed() {
			d.Logf("%s:\n%s", log, fixture.Must(os.ReadFile(d.File(log))))
		}
	})
	return p
}

// StartPlane starts a control plane that this test may destroy, with our namespace and a
// "tec operator --embedded". It points the kubeconfig there.
func (d *Desk) StartPlane(name string) (c client.Client, destroy func()) {
	dir := d.File(name)
	d.Must(os.Mkdir(dir, 0o700))
	plane := fixture.Must(harness.StartControlPlane(dir))
	stop := sync.OnceFunc(func() { d.Must(plane.Stop()) }) // which removes etcd's data too
	d.Cleanup(stop)
	d.Connect(plane)
	d.Must(plane.Client.Create(d.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: d.Namespace}}))
	operator := d.Start(name+".log", "tec operator --embedded --listen-host "+d.Host)
	return plane.Client, func() { operator.Kill(); stop() }
}
