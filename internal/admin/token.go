package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/tokens"
)

// Token is a join token as it is listed.
type Token struct {
	ID      v1alpha1.TokenID `json:"id"`
	Expires time.Time        `json:"expires"`
	// Uses is zero for any number. Used counts the Machines that it has bound; with no limit, those that still exist.
	Uses int `json:"uses,omitempty"`
	Used int `json:"used"`
	// Labels go on its Machines.
	Labels labels.Set `json:"labels,omitempty"`
}

// ListTokens puts the first to expire first.
func ListTokens(ctx context.Context, c *kube.Client) ([]Token, error) {
	known, err := tokens.Read(ctx, c)
	var machines v1alpha1.MachineList
	if err = cmp.Or(err, c.ListHere(ctx, &machines)); err != nil {
		return nil, err
	}
	bound, list := map[v1alpha1.TokenID]int{}, []Token{}
	for _, m := range machines.Items {
		if state := m.State(); m.Status.Binding != nil || state.VTPM != "" {
			bound[state.Token]++
		}
	}
	for id, t := range known {
		if t.Uses > 0 {
			bound[id] = len(t.UsedBy)
		}
		list = append(list, Token{id, t.Expires, t.Uses, bound[id], t.Labels})
	}
	slices.SortFunc(list, func(a, b Token) int { return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}

// RevokeTokens takes each by its id, or whole. Its errors never quote a token's secret.
func RevokeTokens(ctx context.Context, c *kube.Client, typed []string) (*Change, error) {
	known, err := tokens.Read(ctx, c)
	if err != nil {
		return nil, err
	}
	var ids []v1alpha1.TokenID
	for _, one := range typed {
		id, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(one)), ".")
		if ids = append(ids, v1alpha1.TokenID(id)); known[v1alpha1.TokenID(id)] == nil {
			return nil, fmt.Errorf("the namespace %s has no join token %.8q; \"tec token list\" shows them", c.Namespace, id)
		}
	}
	return &Change{
		Result: "Revoked " + text.Count(len(ids), "join token") + ". Machines that are bound already stay so.",
		Apply:  func(ctx context.Context) error { return tokens.Revoke(ctx, c, ids...) },
	}, nil
}
