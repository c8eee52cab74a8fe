//go:build bench

package bench

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"flag"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	fewMachines  = flag.Int("few", 5000, "Machines in BenchmarkRecovery's first backup")
	manyMachines = flag.Int("many", 50000, "Machines in its second")
)

// BenchmarkRecovery restores a backup of each size to an empty control plane, and backs that up.
func BenchmarkRecovery(b *testing.B) {
	s := newSite(b, "model").install(1)
	debian := fixture.Debian()
	s.log = debian.Log(debian.Kernel, fixture.Initramfs(debian.Kernel))
	s.grow(1)
	model := s.collect()
	for _, p := range s.processes() {
		p.Stop()
	}

	fewRestore, fewBackup := roundTrip(b, model, *fewMachines)
	manyRestore, manyBackup := roundTrip(b, model, *manyMachines)
	fmt.Printf("Per Machine, %d against %d; linear growth gives 1 or less\n", *manyMachines, *fewMachines)
	scale := float64(*fewMachines) / float64(*manyMachines)
	compare := func(command string, few, many usage) {
		atMost(command+", time", scale*many.wall.Seconds()/few.wall.Seconds(), "x", 1.2)
		atMost(command+", its own CPU", scale*many.cpu.Seconds()/few.cpu.Seconds(), "x", 1.2)
		atMost(command+", peak memory", scale*many.peakMiB/few.peakMiB, "x", 1.2)
	}
	compare("tec restore", fewRestore, manyRestore)
	compare("tec backup", fewBackup, manyBackup)
}

func roundTrip(b *testing.B, model *backup.Backup, machines int) (restore, save usage) {
	dir, identity := b.TempDir(), must(age.GenerateX25519Identity())
	identityFile, before, after := filepath.Join(dir, "identity"), filepath.Join(dir, "before.age"), filepath.Join(dir, "after.age")
	check(b, os.WriteFile(identityFile, []byte(identity.String()), 0o600))
	made := multiply(model, machines)
	made.Recipients = []string{identity.Recipient().String()}
	check(b, made.Write(before))
	want := backup.FleetDigest(made.Objects)
	debug.FreeOSMemory()

	kubeconfig, stop := bareControlPlane(b, model.Namespace)
	defer stop()
	where := []string{"--kubeconfig", kubeconfig, "--namespace", model.Namespace}
	fmt.Printf("%d Machines, each with an event log, a key Secret and an AttestationKey\n", machines)
	restore = runTec(b, "restore", append(where, "--identity", identityFile, before)...)
	save = runTec(b, "backup", append(where, "--recipient", made.Recipients[0], after)...)
	show("The file", float64(must(os.Stat(after)).Size())/1e6, "MB")

	got := must(must(backup.NewReader(identityFile)).File(after))
	if len(got.Machines) != machines || len(got.AttestationKeys) != machines || len(got.Missing()) > 0 || backup.FleetDigest(got.Objects) != want {
		b.Fatalf("the backup of the restored fleet, with %d Machines, differs from what was restored", len(got.Machines))
	}
	return restore, save
}

// multiply copies a backup's one node, with a new id, disk key and attestation key each time.
func multiply(model *backup.Backup, n int) *backup.Backup {
	out, secret := *model, model.Secret(model.Machines[0].KeySecret())
	out.Machines, out.AttestationKeys = nil, nil
	out.Secrets = slices.DeleteFunc(slices.Clone(model.Secrets), func(s *corev1.Secret) bool { return s == secret })
	for range n {
		m, ak, s := model.Machines[0].DeepCopy(), model.AttestationKeys[0].DeepCopy(), secret.DeepCopy()
		id, key, tpm := string(uuid.NewUUID()), kbs.NewDiskKey(), madeUpTPM()
		fingerprint := v1alpha1.Fingerprint(tpm.Fingerprint())
		m.Name, m.UID, m.Spec.ID = v1alpha1.MachineName(id), uuid.NewUUID(), id
		m.Status.Key.Checksum, m.Status.Key.GeneratedFor = key.Checksum(), m.UID
		m.Status.Binding.Fingerprint, m.Status.Binding.PublicKey = fingerprint, tpm.PEM()
		ak.Name, ak.Spec.UUID, ak.Spec.PublicKey, ak.Status.Fingerprint = fleet.FiledName(id, fingerprint), id, tpm.PEM(), fingerprint
		s.Name, s.Data["root"], s.Data["generated-for"] = id, key.Resource(), []byte(m.UID)
		ak.OwnerReferences, s.OwnerReferences = nil, nil
		kube.SetOwner(ak, m)
		kube.SetOwner(s, m)
		out.Machines, out.AttestationKeys, out.Secrets = append(out.Machines, m), append(out.AttestationKeys, ak), append(out.Secrets, s)
	}
	return &out
}

// madeUpTPM has a random modulus and cannot sign. Finding primes for so many would take an hour.
func madeUpTPM() *fixture.SoftTPM {
	n := must(rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), 2048)))
	n.SetBit(n, 2047, 1).SetBit(n, 0, 1)
	return &fixture.SoftTPM{Key: &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: n, E: 65537}}}
}

// bareControlPlane is etcd and kube-apiserver with our CRDs and one namespace. It has no garbage
// collector and no audit log, which would take the cores from what is measured.
func bareControlPlane(b *testing.B, namespace string) (kubeconfig string, stop func()) {
	tools, dir := must(fixture.Setup()), b.TempDir()
	wrap := func(program string) string {
		// They die with us, and trade memory for CPU. tec runs with Go's defaults.
		wrapper := filepath.Join(dir, filepath.Base(program))
		script := fmt.Sprintf("#!/bin/sh\nGOGC=400 GOMEMLIMIT=8GiB exec setpriv --pdeathsig KILL %q \"$@\"\n", program)
		check(b, os.WriteFile(wrapper, []byte(script), 0o700))
		return wrapper
	}
	env := &envtest.Environment{
		CRDDirectoryPaths: []string{filepath.Join(fixture.Root(), "internal", "install", "manifests", "crds")}, ErrorIfCRDPathMissing: true,
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 2 * time.Minute, UseExistingCluster: new(false),
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	// envtest turns etcd's fsync off. Its default quota of 2 GiB is too small for each Machine's four versions.
	env.ControlPlane.Etcd = &envtest.Etcd{Path: wrap(tools.Etcd)}
	env.ControlPlane.Etcd.Configure().Set("quota-backend-bytes", fmt.Sprint(8<<30))
	env.ControlPlane.GetAPIServer().Path = wrap(tools.APIServer)
	env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", host).Set("endpoint-reconciler-type", "none")
	config, err := env.Start()
	check(b, err)
	kubeconfig = filepath.Join(dir, "kubeconfig")
	check(b, os.WriteFile(kubeconfig, env.KubeConfig, 0o600))
	check(b, must(client.New(config, client.Options{})).Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	return kubeconfig, func() { check(b, env.Stop()) }
}

// usage is what one run of a command took.
type usage struct {
	wall, cpu time.Duration
	peakMiB   float64
}

// runTec watches the peak in /proc, since the one that wait4 gives includes ours at the time of the fork.
func runTec(b *testing.B, command string, args ...string) (u usage) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(b.Context(), filepath.Join(workDir, "tec"), append([]string{command}, args...)...)
	cmd.Stderr = &stderr
	start, done := time.Now(), make(chan error)
	check(b, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case <-time.After(10 * time.Millisecond):
			if kib, err := readProc(cmd.Process.Pid, "status", "VmHWM"); err == nil { // else it has just ended
				u.peakMiB = kib / 1024
			}
		case err := <-done:
			if err != nil {
				b.Fatalf("tec %s: %v: %s", command, err, &stderr)
			}
			u.wall, u.cpu = time.Since(start), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
			show("tec "+command+", time", u.wall.Seconds(), "s")
			show("tec "+command+", its own CPU", u.cpu.Seconds(), "s")
			show("tec "+command+", peak memory", u.peakMiB, "MiB")
			return u
		}
	}
}
