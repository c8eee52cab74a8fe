package report

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// standbyWait keeps a standby that is down from holding the status up.
const standbyWait = 1500 * time.Millisecond

// Standby is one of the cluster object's fallback brokers.
type Standby struct {
	URL string `json:"url"`
	// Snapshot is the standby's own answer. If it gave none, Unreachable says why.
	Snapshot    *kbs.Snapshot `json:"snapshot,omitempty"`
	Unreachable string        `json:"unreachable,omitempty"`
	// KnownTo counts the nodes that say that their disk names it, and UnknownTo are those whose disk does not. Unsaid counts the rest.
	KnownTo   int      `json:"knownTo"`
	UnknownTo []string `json:"unknownTo,omitempty"`
	Unsaid    int      `json:"unsaid"`
}

func (s *Status) addStandbys(ctx context.Context, c *kube.Client, all fleet.Objects) {
	if s.Standbys = []Standby{}; all.Cluster == nil {
		return
	}
	var asked sync.WaitGroup
	defer asked.Wait()
	s.Standbys = make([]Standby, len(all.Cluster.Spec.FallbackBrokers))
	for i, fallback := range all.Cluster.Spec.FallbackBrokers {
		one := &s.Standbys[i]
		one.URL = strings.TrimSuffix(fallback.URL, "/")
		for _, m := range all.Machines {
			switch named := m.Status.Host.Claims.Brokers; {
			case m.Pending():
			case named == nil:
				one.Unsaid++
			case slices.Contains(named, one.URL):
				one.KnownTo++
			default:
				one.UnknownTo = append(one.UnknownTo, m.Title())
			}
		}
		asked.Go(func() {
			var err error
			ca := &corev1.Secret{Data: map[string][]byte{"ca.crt": text.Pasted([]byte(fallback.CA))}}
			if fallback.CA == "" && strings.HasPrefix(one.URL, "https:") {
				err = c.Get(ctx, c.Key(component.Broker.ServedSecret(all.Cluster)), ca)
			}
			if err == nil {
				one.Snapshot, err = askStandby(ctx, one.URL, ca.Data["ca.crt"])
			}
			if err != nil {
				one.Unreachable = err.Error()
			}
		})
	}
}

// askStandby checks its certificate as a node would, so that an answer also shows that nodes can use it.
func askStandby(ctx context.Context, url string, ca []byte) (*kbs.Snapshot, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := http.Client{Timeout: standbyWait, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+kbs.SnapshotPath, nil)
	if err != nil {
		return nil, err
	}
	answer, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	status := &kbs.Snapshot{}
	if answer.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(answer.Body, 1<<16)).Decode(status) != nil {
		return nil, fmt.Errorf("it answers %d, and not as a standby does", answer.StatusCode)
	}
	return status, nil
}
