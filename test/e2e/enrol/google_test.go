package enrol_test

import (
	"testing"

	"github.com/google/go-tpm/tpm2"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestAGoogleVMEnrolsByItsProjectWithNoToken(t *testing.T) {
	e, root := e2e.NewFleet(t), fixture.NewMaker("root", nil)
	region := fixture.NewMaker("region", root)
	spec := endorsedBy()
	spec.EKChain, spec.Google = region.PEM(), v1alpha1.GoogleEnrollment{Projects: []string{"ours"}, EndorsementCAs: []string{root.PEM()}}
	setEnrollment(e, spec)
	vm := func(project string) *harness.Node {
		n := e.RealNode(e2e.GoodBoot)
		burn(e, n, rsaCertificateIndex, region.Certify(endorsementKey(e, n, tpm2.RSAEKTemplate), fixture.OnGoogle(project, true)))
		return n
	}

	stub := e.Stub("--no-token")
	n, enrolment := vm("ours"), fixture.Must(stub.Enrol(e.Context()))
	var token []byte
	e.Await(func() (err error) { token, err = bind(e, n, enrolment); return err })
	m := e2e.Get(e, e.Machine(enrolment.ID))
	if got := m.Status.Binding.Instance; len(stub.Ignition.Config.Merge[0].HTTPHeaders) > 0 || m.State().Token != "" || got.Project != "ours" || got.Name != "node-1" {
		t.Fatalf("%+v", m)
	}

	// This one has a token, which is not enough.
	ak, theirs := waits(e, vm("theirs"), v1alpha1.ReasonProjectNotListed)
	spec.Google.Projects = []string{"theirs"}
	setEnrollment(e, spec)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	if got := e2e.Get(e, e.Machine(theirs.ID)).Status.Binding.Instance; got.Project != "theirs" {
		t.Fatalf("%+v", got)
	}
	reopens(e, n, token)

	err := e2e.Plane.Client.Patch(e.Context(), e.Cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"enrollment":{"mode":"FirstUse"}}}`)))
	e.Contains(e2e.ErrorText(err), "only in the mode Endorsed")
}
