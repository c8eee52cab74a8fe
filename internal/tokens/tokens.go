// Package tokens stores join tokens. They share one ConfigMap, so that a server's role can name it and
// reach no other. Package binding says what a token admits.
package tokens

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

const (
	// DefaultLifetime is a token's, unless it is given another.
	DefaultLifetime = 24 * time.Hour
	// MaxUses counts all tokens together. These limits keep the ConfigMap within its size.
	MaxUses   = 25000
	maxTokens = 2000
	// maxLabelBytes is of all tokens together too.
	maxLabelBytes = 200 << 10
)

// Set holds tokens by their ids.
type Set map[v1alpha1.TokenID]*binding.Token

// In reads the ConfigMap. An entry that does not parse admits nobody.
func In(cm *corev1.ConfigMap) Set {
	set := Set{}
	for id, entry := range cm.Data {
		if t := (&binding.Token{}); json.Unmarshal([]byte(entry), t) == nil {
			set[v1alpha1.TokenID(id)] = t
		}
	}
	return set
}

func get(ctx context.Context, c *kube.Client) (*corev1.ConfigMap, error) {
	cm := &corev1.ConfigMap{}
	if err := c.Get(ctx, c.Key(component.JoinTokens), cm); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the join tokens: %w", err)
	}
	return cm, nil
}

// Read asks the API server, so that a revocation bites at once.
func Read(ctx context.Context, c *kube.Client) (Set, error) {
	cm, err := get(ctx, c)
	if err != nil {
		return nil, err
	}
	return In(cm), nil
}

// Check gives the id of the token that a new node has presented, or says why it admits nobody.
func (s Set) Check(presented string, now time.Time) (v1alpha1.TokenID, error) {
	id, _, _ := strings.Cut(presented, ".")
	t := s[v1alpha1.TokenID(id)]
	if !t.Is(presented) {
		return "", binding.ErrNoToken
	} else if err := t.Admits("", now); err != nil {
		return "", err
	} else if err := checkLabels(t.Labels); err != nil { // the ConfigMap may have been edited
		return "", fmt.Errorf("this node's join token cannot be used: %w", err)
	}
	return v1alpha1.TokenID(id), nil
}

// editing lets a process's own writes take turns, where they would otherwise conflict.
var editing sync.Mutex

// edit stores what change makes of the tokens, on the condition that nobody else has changed them.
func edit(ctx context.Context, c *kube.Client, owner *kube.Cluster, change func(Set) (changed bool, _ error)) error {
	editing.Lock()
	defer editing.Unlock()
	// An uninstall deletes the ConfigMap, and that is a change like any other.
	raced := func(err error) bool { return kube.Raced(err) || apierrors.IsNotFound(err) }
	return retry.OnError(wait.Backoff{Duration: 10 * time.Millisecond, Jitter: 2, Steps: 50}, raced, func() error {
		cm, err := get(ctx, c)
		if err != nil {
			return err
		}
		set, edited := In(cm), cm.DeepCopy()
		if changed, err := change(set); err != nil || !changed {
			return err
		}
		edited.Data = map[string]string{}
		for id, t := range set {
			entry, _ := json.Marshal(t) //nolint:errchkjson // our own plain struct
			edited.Data[string(id)] = string(entry)
		}
		if cm.UID != "" {
			return c.Change(ctx, cm, edited)
		}
		edited.ObjectMeta = metav1.ObjectMeta{Name: component.JoinTokens, Namespace: c.Namespace, Labels: kube.RoleLabels(v1alpha1.RoleJoinTokens)}
		kube.SetOwner(edited, owner)
		return c.Create(ctx, edited)
	})
}

// Create makes a token, and forgets those that have expired. uses may be zero, for any number. What
// it returns is stored nowhere.
func Create(ctx context.Context, c *kube.Client, cluster *kube.Cluster, expires time.Time, uses int, onMachines labels.Set) (id v1alpha1.TokenID, whole string, _ error) {
	id = v1alpha1.TokenID(strings.ToLower(rand.Text()[:8]))
	whole = string(id) + "." + strings.ToLower(rand.Text())
	return id, whole, edit(ctx, c, cluster, func(set Set) (bool, error) {
		maps.DeleteFunc(set, func(_ v1alpha1.TokenID, t *binding.Token) bool { return time.Now().After(t.Expires) })
		set[id] = &binding.Token{Hash: boot.Sum([]byte(whole)), Expires: expires.UTC(), Uses: uses, Labels: onMachines}
		total, size := 0, 0
		for _, t := range set {
			encoded, _ := json.Marshal(t.Labels) //nolint:errchkjson // strings
			total, size = total+t.Uses, size+len(encoded)
		}
		if len(set) > maxTokens || total > MaxUses || size > maxLabelBytes {
			return false, fmt.Errorf(`the limits are %d join tokens, with %d counted uses and %d KiB of labels among them; revoke some with "tec token revoke"`,
				maxTokens, MaxUses, maxLabelBytes>>10)
		}
		return true, nil
	})
}

// Revoke removes those of the tokens that exist.
func Revoke(ctx context.Context, c *kube.Client, ids ...v1alpha1.TokenID) error {
	return edit(ctx, c, nil, func(set Set) (bool, error) {
		before := len(set)
		for _, id := range ids {
			delete(set, id)
		}
		return len(set) < before, nil
	})
}

// ErrRefused marks an error of Spend that no retry cures.
var ErrRefused = errors.New("the Machine is not bound")

// Spend counts a use of the Machine's token, and fails unless that admits it. Of several that race
// for the last use, one succeeds.
func Spend(ctx context.Context, c *kube.Client, m *v1alpha1.Machine, now time.Time) error {
	return edit(ctx, c, nil, func(set Set) (bool, error) {
		t := set[m.State().Token]
		if err := t.Admits(m.Spec.ID, now); err != nil {
			return false, fmt.Errorf("%w: %w", ErrRefused, err)
		}
		return t.Spend(m.Spec.ID), nil
	})
}
