package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/settings"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

// No watch shows a Secret that is not ours. It is read again this soon if it is usable, and if it is not.
const (
	soundSecretPoll  = time.Minute
	faultySecretPoll = 5 * time.Second
)

// configured lists the settings that cannot work. It also says how soon to look again, or gives zero.
func (r *reconciler) configured(ctx context.Context, spec v1alpha1.TrustedExecutionClusterSpec) (_ kube.Finding, again time.Duration, _ error) {
	_, faults := settings.Usable(spec)
	faults = slices.Concat(faults, settings.Shared(spec, r.Embedded), signature.Faults(spec.Signatures))
	if _, err := backup.ParseRecipients(spec.Recovery.Recipients); err != nil && len(spec.Recovery.Recipients) > 0 {
		faults = append(faults, "in spec.recovery.recipients, "+err.Error())
	}
	before := len(faults)
	for _, named := range namedSecrets(spec) {
		again = soundSecretPoll
		secret, fault := &corev1.Secret{}, errors.New("does not exist")
		if len(validation.IsDNS1123Subdomain(named.name)) > 0 {
			fault = errors.New("has a name that no Secret can have")
		} else if err := r.live.Get(ctx, r.live.Key(named.name), secret); err == nil {
			fault = named.check(secret.Data)
		} else if !apierrors.IsNotFound(err) {
			return kube.Finding{}, 0, fmt.Errorf("reading the Secret %s: %w", named.name, err)
		}
		if fault != nil {
			faults = append(faults, fmt.Sprintf("the Secret %.100q, for %s, %v", named.name, named.purpose, fault))
		}
	}
	if len(faults) == 0 {
		return kube.Finding{Type: v1alpha1.Configured, OK: true, Reason: v1alpha1.ReasonSettingsUsable, Message: "No setting is known to be wrong."}, again, nil
	} else if len(faults) > before {
		again = faultySecretPoll
	}
	return kube.Finding{Type: v1alpha1.Configured, Reason: v1alpha1.ReasonInvalidSettings, Message: "These cannot work: " + strings.Join(faults, "; ") + "."}, again, nil
}

// namedSecret is one that an administrator supplies. An error of check reads on from its name, and quotes none of it.
type namedSecret struct {
	name, purpose string
	check         func(data map[string][]byte) error
}

func namedSecrets(spec v1alpha1.TrustedExecutionClusterSpec) (all []namedSecret) {
	for _, server := range component.Servers {
		if name := server.OwnSecret(spec); name != "" {
			all = append(all, namedSecret{name, server.Command + "'s TLS", func(data map[string][]byte) error { return checkTLS(server, data) }})
		}
	}
	if strings.HasPrefix(spec.Recovery.URL, "s3:") {
		// Only the store can judge credentials, and BackedUp has its answer.
		all = append(all, namedSecret{spec.Recovery.CredentialsSecret, "the backups' store", func(map[string][]byte) error { return nil }})
	}
	return all
}

func checkTLS(server *component.Server, data map[string][]byte) error {
	pair, err := tls.X509KeyPair(text.Pasted(data[corev1.TLSCertKey]), text.Pasted(data[corev1.TLSPrivateKeyKey]))
	if err != nil {
		return errors.New("does not have a certificate in tls.crt and its key in tls.key")
	} else if end := pair.Leaf.NotAfter; time.Now().After(end) {
		return errors.New("has a certificate that expired at " + end.Format(time.RFC3339))
	} else if _, err := certs.ReadPEM(data["ca.crt"]); err != nil && server != component.Register {
		return fmt.Errorf("needs a ca.crt for nodes to trust, but that %w", err)
	}
	return nil
}
