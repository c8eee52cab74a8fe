package agent

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	execVersion = "client.authentication.k8s.io/v1"
	// The pause after a failure doubles between these. A kubelet that has no certificate runs us for each of its requests.
	shortestPause, longestPause = 5 * time.Second, 2 * time.Minute
)

// credential is the kubelet's, as it is kept for the boot. Its times are by this node's clock, which need not be right.
type credential struct {
	Node             string
	Certificate, Key string
	// Asked is the last try. Until Due there is no other, and at Ends the certificate is of no more use.
	Asked, Due, Ends time.Time
	// Problem is why the last try failed. Next, unless empty, is its request, which may still be signed.
	Problem string
	Next    signingRequest
}

type signingRequest struct {
	CSR []byte
	Key string
}

// nodeFlag reads the arguments of the kubelet's two verbs, of which so many are not flags.
func nodeFlag(verb string, args []string, others int) (node string, rest []string, _ error) {
	flags := flag.NewFlagSet(verb, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&node, "node", "", "")
	if err := flags.Parse(args); err != nil {
		return "", nil, usageError{err}
	} else if flags.NArg() != others {
		return "", nil, usageError{errors.New("wrong arguments; see tec-agent --help")}
	}
	return strings.ToLower(strings.TrimSpace(node)), flags.Args(), nil
}

// kubeletCredential gives the same certificate until it is due, since a kubelet closes its connections at each
// new one. While no other can be had, it gives the old one for as long as that lasts.
func (a *agent) kubeletCredential(ctx context.Context, args []string) ([]byte, error) {
	node, _, err := nodeFlag("kubelet-credential", args, 0)
	if err == nil && node == "" {
		node, err = os.Hostname() // as the kubelet does
	}
	if err != nil {
		return nil, err
	}
	file := a.run.path(credentialFile)
	c, _ := readJSON[credential](file) // with none, it starts anew
	if node = strings.ToLower(node); c.Node != node {
		c = credential{Node: node}
	}
	if now := time.Now(); !now.Before(c.Due) || now.Before(c.Asked) {
		if err := a.renew(ctx, &c); err != nil {
			pause := shortestPause
			if c.Problem != "" {
				pause = min(max(2*c.Due.Sub(c.Asked), pause), longestPause)
			}
			c.Problem, c.Asked, c.Due = err.Error(), time.Now(), time.Now().Add(pause)
			a.say("no new certificate for the kubelet: %v", err)
		}
		if err := writeJSON(file, c); err != nil {
			return nil, err
		}
	}
	if !time.Now().Before(c.Ends) {
		return nil, errors.New("the kubelet has no certificate: " + c.Problem)
	}
	type status struct {
		Certificate string    `json:"clientCertificateData"`
		Key         string    `json:"clientKeyData"`
		AskAgain    time.Time `json:"expirationTimestamp"`
	}
	return json.Marshal(struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Status     status `json:"status"`
	}{execVersion, "ExecCredential", status{c.Certificate, c.Key, c.Due.Add(time.Second).Truncate(time.Second)}})
}

func (a *agent) renew(ctx context.Context, c *credential) (err error) {
	if c.Next.CSR == nil {
		if c.Next, err = newSigningRequest(c.Node); err != nil {
			return err
		}
	}
	next := c.Next
	answer, err := a.attestRunning(ctx, next.CSR)
	if err == nil || refusedWith(err, http.StatusUnauthorized) { // a CSR is decided once
		c.Next = signingRequest{}
	}
	if err != nil {
		return err
	} else if _, err := tls.X509KeyPair([]byte(answer.Certificate), []byte(next.Key)); err != nil || answer.ValidSeconds < 1 {
		return errors.New("the broker's answer is not a valid certificate for our key")
	}
	// Half its life is left for a broker that is away, and the jitter spreads out a fleet that booted together.
	now, life := time.Now(), time.Duration(answer.ValidSeconds)*time.Second
	*c = credential{Node: c.Node, Certificate: answer.Certificate, Key: next.Key, Asked: now, Due: now.Add(life*2/5 + mathrand.N(life/10)), Ends: now.Add(life)}
	return nil
}

func newSigningRequest(node string) (r signingRequest, _ error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return r, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return r, err
	}
	r.Key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	r.CSR, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: kbs.NodeUserPrefix + node, Organization: []string{kbs.NodesGroup}}}, key)
	return r, err
}

// kubeconfigForm takes JSON strings, which are YAML too.
const kubeconfigForm = `apiVersion: v1
kind: Config
clusters: [{name: cluster, cluster: {server: %s, certificate-authority-data: %s}}]
users: [{name: node, user: {exec: {apiVersion: ` + execVersion + `, interactiveMode: Never, command: %s, args: [kubelet-credential, --node, %s]}}}]
contexts: [{name: node, context: {cluster: cluster, user: node}}]
current-context: node
`

// kubeconfig writes into a directory what a kubelet needs to join. None of it is secret.
func (a *agent) kubeconfig(ctx context.Context, args []string) error {
	node, rest, err := nodeFlag("kubeconfig", args, 1)
	if err != nil {
		return err
	}
	answer, err := a.attestRunning(ctx, nil)
	if err != nil {
		return err
	} else if answer.APIServer == "" {
		return errors.New("the cluster object has no spec.nodes.apiServer")
	}
	h, err := a.handover()
	self, unknown := os.Executable()
	if err = cmp.Or(err, unknown, os.MkdirAll(rest[0], 0o755)); err != nil { //nolint:gosec // as /etc/kubernetes is
		return err
	}
	id, _, _ := kbs.ParseKeyPath(h.Settings.Path)
	// A hostname may come from DHCP, and the name goes into a file that systemd reads.
	if node = cmp.Or(node, answer.Node, strings.ToLower(a.host().Hostname), "machine-"+id); strings.Trim(node, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" {
		return fmt.Errorf("%.80q cannot name a Node; give --node", node)
	}
	quoted := func(s string) []byte { encoded, _ := json.Marshal(s); return encoded } //nolint:errchkjson // a string
	for name, content := range map[string]string{
		"kubelet.conf": fmt.Sprintf(kubeconfigForm, quoted(answer.APIServer), quoted(base64.StdEncoding.EncodeToString([]byte(answer.CA))), quoted(self), quoted(node)),
		"ca.crt":       answer.CA,
		"node.env":     "NODE_NAME=" + node + "\n",
	} {
		if err := atomicfile.Write(filepath.Join(rest[0], name), func(w io.Writer) error { _, err := io.WriteString(w, content); return err }); err != nil {
			return err
		}
	}
	a.say("this node is %s in the cluster at %s", node, answer.APIServer)
	return nil
}
