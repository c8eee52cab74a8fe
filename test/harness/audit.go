package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/kube"
)

// Request is one that the API server's audit log shows a ServiceAccount making.
type Request struct {
	Account, Verb, Resource, Name string
	Status                        int
	// Selective is true of a list or a watch that has a selector.
	Selective bool
	// DryRun is true of a request that asks the API server to store nothing.
	DryRun bool
}

// Write reports whether it tried to change something, successfully or not.
func (r Request) Write() bool {
	return !r.DryRun && r.Resource != "selfsubjectreviews" && !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

func (r Request) String() string {
	return fmt.Sprintf("%s: %s %s %s (%d)", r.Account, r.Verb, r.Resource, r.Name, r.Status)
}

// Audit reads the requests of one namespace's ServiceAccounts.
type Audit struct {
	path, prefix string
	from         int64
}

// Audit starts counting now.
func (cp *ControlPlane) Audit(namespace string) (*Audit, error) {
	info, err := os.Stat(cp.auditLog)
	if err != nil {
		return nil, err
	}
	return &Audit{cp.auditLog, "system:serviceaccount:" + namespace + ":", info.Size()}, nil
}

// Requests returns all those since then, but for the probe that comes with the renewal of a watch.
func (a *Audit) Requests() ([]Request, error) {
	f, err := os.Open(a.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	log, err := io.ReadAll(io.NewSectionReader(f, a.from, 1<<62))
	if err != nil {
		return nil, err
	}
	var requests []Request
	for line := range bytes.Lines(log) {
		var event struct {
			Verb, Stage, RequestURI string
			ImpersonatedUser        struct{ Username string }
			ObjectRef               struct{ Resource, Subresource, Name string }
			ResponseStatus          struct{ Code int }
		}
		// The last line may still be being written.
		if !bytes.Contains(line, []byte(a.prefix)) || json.Unmarshal(line, &event) != nil {
			continue
		}
		account, ours := strings.CutPrefix(event.ImpersonatedUser.Username, a.prefix)
		if ours && event.ObjectRef.Resource != "" && event.ObjectRef.Name != kube.ProbeName && (event.Verb == "watch") == (event.Stage == "ResponseStarted") {
			resource := strings.TrimSuffix(event.ObjectRef.Resource+"/"+event.ObjectRef.Subresource, "/")
			requests = append(requests, Request{account, event.Verb, resource, event.ObjectRef.Name, event.ResponseStatus.Code,
				strings.Contains(event.RequestURI, "Selector="), strings.Contains(event.RequestURI, "dryRun=")})
		}
	}
	return requests, nil
}
