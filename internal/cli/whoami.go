package cli

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/tecoperator/tec-operator/internal/kube"
)

// whoAmI is the user's name as the API server knows it, or "" if it will not say.
func whoAmI(ctx context.Context, c *kube.Client) string {
	review := &authenticationv1.SelfSubjectReview{}
	if c.Create(ctx, review) != nil {
		return ""
	}
	return review.Status.UserInfo.Username
}
