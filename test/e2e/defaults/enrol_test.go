package defaults_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// onNode gives a desk's commands a booted node's TPM, and two blank disks.
func (s *site) onNode(log fixture.Log) *harness.Node {
	n := s.PoweredOffNode()
	s.Must(n.BootLogged(s.Context(), log))
	for _, variable := range n.Env {
		if name, value, _ := strings.Cut(variable, "="); name != "PATH" {
			s.Set(name, value)
		}
	}
	s.Shell(`truncate -s 20M a.img b.img; tec ignition --uses 1 --volume a=$PWD/a.img,none --volume b=$PWD/b.img,none >enrol.ign`)
	return n
}

func (s *site) machines() []v1alpha1.Machine { return e2e.List(s.Env, &v1alpha1.MachineList{}).Items }

func (s *site) enrols(args string) {
	s.Helper()
	s.Await(func() error {
		out, err := s.Try("tec-agent enrol " + args + " 2>&1")
		return e2e.Unless(err == nil, out)
	})
}

func TestEnrolDestroysNoDataUnlessToldAndApproved(t *testing.T) {
	s := newSite(t, "")
	n := s.onNode(e2e.DebianLog().WithArguments("init=/bin/sh"))
	s.Shell("mkfs.ext4 -q b.img; cp b.img before.img")
	s.Fails("tec-agent enrol enrol.ign", "b.img holds data", "--wipe")
	if len(s.machines()) > 0 {
		t.Fatal("it has made a Machine")
	}
	s.Await(func() error {
		out, _ := s.Try("tec-agent enrol enrol.ign --wipe 2>&1")
		return e2e.Unless(strings.Contains(out, "init=/bin/sh"), out)
	})
	s.Shell("cmp b.img before.img")
	// The mark that this has left does not outlive someone else's format.
	s.Fails(`cp a.img c.img; echo theirs | dd of=c.img conv=notrunc; tec-agent enrol --volume c=$PWD/c.img,none enrol.ign`, "c.img holds data")
	s.Shell("rm c.img")

	s.Must(n.BootLogged(s.Context(), e2e.DebianLog()))
	s.enrols("--wipe enrol.ign")
	s.Must(errors.Join(n.Unlock(s.Context(), s.File("a.img")), n.Unlock(s.Context(), s.File("b.img"))))

	// Again it changes nothing, and a further volume joins the same Machine. Neither needs the token, which is used up.
	s.Shell(`cp a.img before.img; truncate -s 20M c.img; tec-agent enrol enrol.ign
		tec-agent enrol --volume a=$PWD/a.img --volume c=$PWD/c.img,none; cmp a.img before.img`)
	if s.Must(n.Unlock(s.Context(), s.File("c.img"))); len(s.machines()) != 1 {
		t.Fatal(s.machines())
	}
	s.Fails("truncate -s 20M d.img; tec-agent enrol --volume d=$PWD/d.img,none enrol.ign", "403", "used up")
	s.Fails("tec ignition >next.ign; tec-agent enrol --volume d=$PWD/d.img,zfs next.ign", "exit status 2")
	s.Fails("tec-agent enrol identity.txt", `not the output of "tec ignition"`)
}

func TestEnrolSurvivesACutAtEachStep(t *testing.T) {
	s := newSite(t, "")
	n := s.onNode(e2e.DebianLog())
	s.Shell(`mkdir cut; cat >cut/cryptsetup <<'END'
#!/bin/sh
echo >>"$HOME/calls"
[ "$(wc -l <"$HOME/calls")" != "$CUT" ] || { kill -9 $PPID; exit 1; }
PATH=${PATH#*:} exec cryptsetup "$@"
END
chmod +x cut/cryptsetup`)
	cuts := 0
	s.Await(func() error {
		out, err := s.Try(fmt.Sprintf("rm -f calls; CUT=%d PATH=$PWD/cut:$PATH tec-agent enrol enrol.ign 2>&1; echo exit $?", cuts+1))
		if strings.Contains(out+e2e.ErrorText(err), "137") {
			cuts++
		}
		return e2e.Unless(strings.Contains(out, "exit 0"), out)
	})
	if s.Must(errors.Join(n.Unlock(s.Context(), s.File("a.img")), n.Unlock(s.Context(), s.File("b.img")))); cuts < 3 || len(s.machines()) != 1 {
		t.Fatalf("after %d cuts there are %d Machines", cuts, len(s.machines()))
	}
}

func TestAMachineKeepsTheFirstVolumeThatItsKeyReports(t *testing.T) {
	s := newSite(t, "")
	enrolment, soft := harness.Enrolment{}, fixture.NewSoftTPM(nil).Logged(e2e.DebianLog())
	s.Await(func() (err error) { enrolment, err = s.stub.Enrol(s.Context()); return err })
	s.Must(harness.Register(s.Context(), fixture.Must(agent.NewClient(enrolment.AttestationKey.Registration.Server)), soft.PEM(), enrolment.ID))
	c, m := fixture.Must(agent.NewClient(enrolment.Servers[0])), s.Machine(enrolment.ID)
	var key kbs.DiskKey
	s.Await(func() (err error) { key, err = c.Unlock(s.Context(), soft, enrolment.Settings); return err })
	report := func(key kbs.DiskKey, volume string) error {
		return c.ReportVolume(s.Context(), soft, enrolment.Settings, key, fixture.Sum(volume).String())
	}
	s.Refused(report(kbs.NewDiskKey(), "a stranger's"), http.StatusUnauthorized, "not made with that key")
	s.Must(errors.Join(report(key, "first"), report(key, "first")))
	s.Refused(report(key, "reencrypted"), http.StatusUnauthorized, "tec reset --volume "+m.Name)
	s.Shell("tec reset --yes --volume " + m.Name)
	s.Await(func() error { return report(key, "reencrypted") })
	if got := e2e.Get(s.Env, m).State().Volume; string(got) != fixture.Sum("reencrypted").String() {
		t.Fatal(got)
	}
}

func TestImagesWithTheSameBootFilesAreNotToldApart(t *testing.T) {
	s := newSite(t, "")
	twin := e2e.Registry.Push("twin", fixture.Must(mutate.AppendLayers(fixture.Debian().Image(fixture.Debian().Kernel), fixture.Layer(fixture.Entry{Path: "etc/motd", Data: []byte("hello")}))))
	s.Contains(s.Shell("tec approve --name twin "+twin), "cannot be told apart from debian")
	n, m := s.installed(e2e.DebianLog())
	s.Await(func() error {
		s.opens(n)
		status := e2e.Get(s.Env, m).Status
		return e2e.Unless(status.Image == "" && fmt.Sprint(status.PossibleImages) == "[debian twin]", fmt.Sprint(status.Image, status.PossibleImages))
	})
	if said := s.Shell("tec revoke --dry-run twin"); !strings.Contains(said, "boot on until that is revoked too") || strings.Contains(said, "No node") {
		t.Fatal(said)
	}
	s.Contains(s.Shell("tec revoke --dry-run twin debian"), "1 node would stop booting", m.Name)
}

func TestEnrolStartsAnewWithANewFile(t *testing.T) {
	s := newSite(t, "")
	n := s.onNode(e2e.DebianLog().WithArguments("init=/bin/sh"))
	s.Await(func() error {
		out, _ := s.Try("tec-agent enrol enrol.ign 2>&1")
		return e2e.Unless(strings.Contains(out, "init=/bin/sh"), out)
	})
	s.Delete(&s.machines()[0])
	s.Must(n.BootLogged(s.Context(), e2e.DebianLog()))
	s.Shell("tec ignition --volume a=$PWD/a.img,none >enrol.ign")
	s.enrols("enrol.ign")
	s.Must(n.Unlock(s.Context(), s.File("a.img")))
}

func TestLeavingTheInitramfsWithNoVolumeUsesPCR15Up(t *testing.T) {
	s := newSite(t, "")
	n := s.onNode(e2e.DebianLog())
	s.Shell("mkdir initrd; export TEC_INITRD=initrd; tec-agent leave-initrd; tec-agent leave-initrd")
	device := fixture.Must(tpm.Open(n.Socket))
	defer device.Close()
	read := fixture.Must(tpm2.PCRRead{PCRSelectionIn: tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{{Hash: tpm2.TPMAlgSHA256, PCRSelect: []byte{0, 0x80, 0}}}}}.Execute(device))
	if want := (fixture.Boot{15: {fixture.Sum("tec-agent: no volume")}}).PCR(15); !bytes.Equal(read.PCRValues.Digests[0].Buffer, want[:]) {
		t.Fatalf("PCR 15 is %x", read.PCRValues.Digests[0].Buffer)
	}
}
