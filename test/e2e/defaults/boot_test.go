package defaults_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestANodeIsHeldToWhatItHasProven(t *testing.T) {
	s := newSite(t, "")
	stock, enrolment := s.RealNode(e2e.DebianLog().Boot()), harness.Enrolment{}
	s.Await(func() (err error) { enrolment, err = s.stub.Enrol(s.Context()); return err })
	s.Await(func() error {
		said := e2e.ErrorText(stock.Provision(s.Context(), enrolment.RawConfig))
		return e2e.Unless(strings.Contains(said, "a new node must"), said)
	})

	n, m := s.installed(e2e.DebianLog())
	boot := func(log fixture.Log) { s.Must(n.BootLogged(s.Context(), log)) }
	boot(e2e.DebianLog().Insert(7, 6, fixture.Signer("enrolled")))
	s.staysShut(n, "the signer sha256:"+fixture.Sum("enrolled").String())
	s.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonSignerNotApproved)
	s.Fails("tec explain "+m.Name, "SignerNotApproved")
	s.Shell("tec approve --signer sha256:" + fixture.Sum("enrolled").String())
	s.opens(n)

	// The agent finds GRUB's files by the paths in the log.
	boot(e2e.DebianLog().Insert(9, 1, fixture.File("/grub2/grub.cfg", "blscfg"), fixture.File("/loader//entry.conf", "linux")))
	s.staysShut(n, "text or fonts")
	s.Shell("mkdir -p boot/{grub2,loader}; printf blscfg >boot/grub2/grub.cfg; printf linux >boot/loader/entry.conf")
	n.Env = append(n.Env, "TEC_BOOT_DIR="+s.File("boot"))
	s.opens(n)

	// Ubuntu's configuration reads its environment block twice, and then saves a variable in it.
	block := func(variables string) string {
		return ("# GRUB Environment Block\n" + variables + strings.Repeat("#", 1024))[:1024]
	}
	read := fixture.File("/grub2/grubenv", block("next_entry=\n"))
	s.Must(os.WriteFile(s.File("boot/grub2/grubenv"), []byte(block("next_entry=\nrecordfail=1\n")), 0o600))
	boot(e2e.DebianLog().Insert(9, 1, fixture.File("/grub2/grub.cfg", "blscfg"), read, read))
	s.opens(n)

	debian := fixture.Debian()
	s.Shell("tec approve --trust-label " + e2e.Labelled(debian.Boot(debian.Kernel)))
	boot(debian.Log(debian.Kernel, []byte("another initramfs")))
	s.staysShut(n, "tec reset --boot "+m.Name)
	s.Shell("tec reset --boot " + m.Name)
	s.opens(n)
	s.Must(n.Boot(s.Context(), e2e.DebianLog().Boot()))
	s.staysShut(n, "now sends none")
}

func TestOneCommandAdmitsARefusedBoot(t *testing.T) {
	s := newSite(t, "")
	n, m := s.installed(e2e.DebianLog())
	s.SetSpec(`"bootPolicy":{"kernelArguments":["site=*"]}`)
	program := fixture.Sum("the firmware's own")
	log := e2e.DebianLog().WithArguments("site=7 resume=/dev/sda3 rd.break").Insert(4, 0, fixture.Measured(4, program)).Insert(7, 6, fixture.Signer("a card's"))
	s.Must(n.BootLogged(s.Context(), log))
	all := []string{program.String(), "resume=/dev/sda3", "gives a shell", fixture.Sum("a card's").String()}
	s.staysShut(n, "tec approve --boot "+m.Name)
	s.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonApplicationNotAllowed, all...)

	s.Must(os.WriteFile(s.File("boot.log"), log.Bytes(), 0o600))
	s.Shell("tec explain " + m.Name + " --suggest >suggested.yaml")
	s.Contains(string(fixture.Must(os.ReadFile(s.File("suggested.yaml")))), all...)
	s.Shell("tec explain --eventlog boot.log --policy suggested.yaml --image " + e2e.DebianImage())

	s.Fails("echo n | tec approve --yes=false --boot "+m.Name, append(all, "nothing was changed")...)
	s.Shell("tec approve --dry-run --boot " + m.Name)
	s.staysShut(n, "resume=")
	s.Shell("tec approve --yes --boot " + m.Name)
	s.opens(n)
	s.AwaitReason(s.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "through rd.break (")
	if got := e2e.Get(s.Env, s.Cluster).Spec.BootPolicy.KernelArguments; fmt.Sprint(got) != "[site=* resume=/dev/sda3 rd.break]" {
		t.Error(got)
	}
}

func TestTheSignersThatRealFirmwareNamesAreTheImages(t *testing.T) {
	s := newSite(t, "")
	_, m := s.installed(e2e.DebianLog())
	proven, image := e2e.Get(s.Env, m).State().Proven, e2e.Get(s.Env, s.Image("debian", ""))
	if len(proven.Signers) != 2 || !sets.New(image.Status.Measurements.Loaders[0].Signers...).HasAll(proven.Signers...) {
		t.Fatalf("the log has %v, and the image %+v", proven.Signers, image.Status.Measurements.Loaders)
	}
}

func TestIgnitionRunsInTheFirstBootAlone(t *testing.T) {
	s := newSite(t, "")
	installing := e2e.DebianLog().WithArguments("ignition.firstboot")
	n, _ := s.installed(installing)
	s.opens(n)
	s.Must(n.BootLogged(s.Context(), installing))
	s.staysShut(n, "already installed")
}

func TestOneBootUsesOneMachinesKey(t *testing.T) {
	s := newSite(t, "")
	n, _ := s.installed(e2e.DebianLog())
	first := s.File("first.img")
	s.Must(os.Rename(n.Disk, first))
	s.Must(n.Provision(s.Context(), fixture.Must(s.stub.Enrol(s.Context())).RawConfig))

	n.Env = append(n.Env, "TEC_INITRD="+t.TempDir())
	s.Must(errors.Join(n.Unlock(s.Context(), first), n.Unlock(s.Context(), first)))
	s.staysShut(n, "another disk key")
	checkRoot := func() error {
		_, err := harness.Run(s.Context(), n.Env, nil, filepath.Join(e2e.Installed(), "tec-agent"), "check-root", "/")
		return err
	}
	s.Contains(e2e.ErrorText(checkRoot()), "another disk key")

	// An image that was built for data volumes may use both keys, and have its root anywhere.
	initramfs := t.TempDir()
	n.Env = append(n.Env, "TEC_INITRD="+initramfs)
	s.Contains(e2e.ErrorText(checkRoot()), "is not on a volume")
	s.Must(os.WriteFile(filepath.Join(initramfs, "data-volumes"), nil, 0o600))
	s.Must(errors.Join(n.Unlock(s.Context(), first), n.Unlock(s.Context(), n.Disk), checkRoot()))
}

func TestAnImageMustVouchForItsInitramfs(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	early := e.Approve("early", e2e.Labelled(e2e.GoodBoot))
	e.Install(func(c *kube.Cluster) { c.Spec.Profile = "" })
	e.AwaitReason(early, v1alpha1.Committed, v1alpha1.ReasonInitramfsUnproven, "trustLabel")
	if out, err := e.Tec("approve", e2e.Labelled(fixture.MadeUpBoot("b", "b"))); err == nil || !strings.Contains(out, "--trust-label") {
		t.Fatal(out)
	}
	for trusts, reason := range []v1alpha1.Reason{v1alpha1.ReasonImageCommitted, v1alpha1.ReasonInitramfsUnproven} {
		e.Patch(early, fmt.Sprintf(`{"spec":{"trustLabel":%v}}`, trusts == 0))
		if e.AwaitReason(early, v1alpha1.Committed, reason); early.Approves() != (trusts == 0) {
			t.Fatalf("%+v", early.Status)
		}
	}

	// One that the profile Stock has committed stays so.
	e.SetSpec(`"profile":"Stock"`)
	e.AwaitReason(early, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.SetSpec(`"profile":null`)
	debian := fixture.Debian()
	derived := e.Approve("derived", e2e.Registry.Push("derived", fixture.Labelled(debian.Image(debian.Kernel), debian.Boot(debian.OtherKernel).Label("events"))))
	if kernels := derived.Status.Measurements.Kernels; len(kernels) != 1 || string(kernels[0].Digest) != fixture.SignedDigest(debian.Kernel).String() || !e2e.Get(e, early).Approves() {
		t.Fatalf("%+v, and %+v", derived.Status, early.Status)
	}
}
