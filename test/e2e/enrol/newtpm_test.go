package enrol_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// refer shows the broker a token for the node's path that is sealed with this key.
func refer(e *e2e.Env, n e2e.Node, key kbs.DiskKey) (pin.Referral, error) {
	settings := pin.Settings{Servers: []pin.Server{{URL: e.BrokerURL}}, Path: kbs.ResourcePath(n.ID)}
	token := fixture.Must(pin.Seal(settings, key, []byte("passphrase")))
	return e.AgentClient(e.BrokerURL).Refer(e.Context(), pin.ReferralRequest{Path: settings.Path, AttestationKey: n.TPM.PEM(), Token: token})
}

func fileWith(e *e2e.Env, url string, n e2e.Node, voucher *pin.Proof) error {
	_, err := e.AgentClient(url).Enrol(e.Context(), pin.RegisterRequest{AttestationKey: n.TPM.PEM(), UUID: n.ID, Voucher: voucher}, nil)
	return err
}

func otherTPM(n e2e.Node) e2e.Node { return e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)} }

func TestOnlyItsDiskMakesAMachineWaitForANewTPM(t *testing.T) {
	e := newTokenFleet(t)
	e.UseJoinToken()
	n, joined := e.Enrol(), e.Enrol() // the second has a join token, and so a disk key of its own
	key, theirs, m := e.Unlocks(n), e.Unlocks(joined), e.Machine(n.ID)
	e.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonReady)
	e.Settle()
	before := e2e.Get(e, m).ResourceVersion
	url := e.StartServer(component.AKRegister, 0, nil, func(o *server.Options) { o.Limits.Pending = 1 }) + "/register-ak"

	stranger := otherTPM(n)
	for _, id := range []string{n.ID, "no-such-machine"} {
		_, err := refer(e, e2e.Node{ID: id, TPM: stranger.TPM}, theirs)
		e.Refused(err, http.StatusForbidden, "was not made with a key")
	}
	board := otherTPM(n)
	honest := fixture.Must(refer(e, board, key)).Voucher
	for _, voucher := range []*pin.Proof{{}, honest, fixture.Must(refer(e, e2e.Node{ID: joined.ID, TPM: stranger.TPM}, theirs)).Voucher} {
		e.Refused(fileWith(e, url, stranger, voucher), http.StatusForbidden, "voucher")
	}
	e.Refused(fileWith(e, url, board, &pin.Proof{Secret: honest.Secret, Expires: honest.Expires + 1}), http.StatusForbidden, "voucher")
	e.Refused(fileWith(e, url, stranger, nil), http.StatusConflict)
	left := e.KeyOf(stranger)
	e.AwaitReason(left, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, "anyone who knows its id")
	if e.Settle(); left.Waits() || e2e.Get(e, m).ResourceVersion != before {
		t.Fatalf("a stranger has left a mark: %+v", m.Status)
	}
	_, err := e.Tec("approve", "--yes", "--key", m.Name)
	e.Contains(e2e.ErrorText(err), "no new TPM")

	// That key has filled the backlog, which does not keep the disk's holder out.
	e.Refused(fileWith(e, url, otherTPM(n), nil), http.StatusServiceUnavailable, "limit")
	for i := 1; i <= binding.MaxNewTPMs; i++ {
		e.Must(fileWith(e, url, board, fixture.Must(refer(e, board, key)).Voucher))
		e.Until(m, fmt.Sprint("asked for by ", i), func() bool { return len(m.Status.NewTPMs) == i })
		e.AwaitRefusal(board, http.StatusUnauthorized, "not approved")
		board = otherTPM(n)
	}
	e.Refused(fileWith(e, url, board, fixture.Must(refer(e, board, key)).Voucher), http.StatusServiceUnavailable, "kubectl delete ak")

	fixture.Must(e.Tec("revoke", "--yes", "--machine", m.Name))
	e.Await(func() error {
		_, err := refer(e, board, key)
		return e2e.Unless(e2e.Missing(e2e.ErrorText(err), "403", "revoked") == "", e2e.ErrorText(err))
	})
}
