package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// FleetDigest changes with anything that would make a cold start answer some node differently: a
// key, who may have it, an image or the cluster's rules. It does not change when a node confirms a
// staged key, which a backup has by then, nor with what strangers can create. It needs no Secret.
func FleetDigest(o fleet.Objects) string {
	var parts []string
	add := func(values ...any) {
		encoded, _ := json.Marshal(values) //nolint:errchkjson // our own plain structs
		parts = append(parts, string(boot.Sum(encoded)))
	}
	if o.Cluster != nil {
		add(o.Cluster.Spec, o.Cluster.Status.BannedEKs)
	}
	for _, image := range o.Images {
		if image.Approves() {
			add(image.Name, image.Spec.TrustLabel, image.Status.Measurements, image.Status.Layers == v1alpha1.LayersReading)
		}
	}
	aks := keysByMachine(alive(o.AttestationKeys))
	for _, m := range alive(o.Machines) {
		if !m.Released() {
			continue
		}
		bound, state := cmp.Or(m.Status.Binding, &v1alpha1.Binding{}), m.State()
		proven := *cmp.Or(state.Proven, &v1alpha1.Proven{})
		proven.FirstBoot = ""
		add(latestKey(m).Checksum, bound.Fingerprint, bound.EK, m.Spec.AttestationKeyFingerprint,
			state.VTPM, state.EventLogSince != nil, state.Revoked, state.Scheme, proven)
		for _, ak := range aks[m.Spec.ID] {
			if ak.Claim() == v1alpha1.ClaimVouched {
				add(m.Spec.ID, ak.Spec.PublicKey)
			}
		}
	}
	slices.Sort(parts)
	return string(boot.Sum([]byte(strings.Join(parts, ""))))[:32]
}

// InputsDigest adds to that the other Secrets, such as a TLS certificate, the signers, the sources, each Machine's Node, and which keys are missing, retired or erased.
func (b *Backup) InputsDigest() string {
	digest := sha256.New()
	fmt.Fprintln(digest, FleetDigest(b.Objects), b.Missing())
	for _, m := range b.Machines {
		if generation := m.CurrentGeneration(); generation > 0 {
			fmt.Fprintln(digest, m.Name, generation)
		}
	}
	for _, m := range b.Machines {
		if s := m.State(); s.MayJoin != "" || s.Node != "" {
			fmt.Fprintln(digest, m.Name, s.MayJoin, s.Node, s.Volume)
		}
	}
	for _, image := range b.Images {
		if s := image.Status.Signature; s != nil {
			fmt.Fprintln(digest, image.Name, s.Signer, s.Issuer, s.TrustedRoot)
		}
	}
	for _, source := range b.Sources {
		fmt.Fprintln(digest, source.Name, source.Spec, source.Status.Approved)
	}
	for _, s := range b.Secrets {
		// By version: a digest of a password would let whoever reads the status guess it.
		if checksum(s) == "" && kube.RoleOf(s) != v1alpha1.RoleRetainedKey {
			fmt.Fprintln(digest, s.UID, s.ResourceVersion)
		}
	}
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// MarkStaged tells each Machine that its staged key is in this backup, so that its node may have it.
func (b *Backup) MarkStaged(ctx context.Context, c *kube.Client) error {
	secrets := index(b.Secrets)
	for _, m := range b.Machines {
		if next := m.Status.NextKey; next != nil && !m.NextKeyBackedUp() && checksum(secrets[next.Generation.Secret(m.Spec.ID)]) == next.Checksum {
			target := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Namespace: c.Namespace}}
			if err := kube.ApplyStatus(ctx, c, kube.BackupManager, target, v1alpha1.MachineStatus{BackedUpKey: next.Checksum}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// Record notes on the cluster object that "tec backup" has written this one.
func (b *Backup) Record(ctx context.Context, c *kube.Client) error {
	if b.Cluster == nil {
		return nil
	}
	noted := b.Cluster.DeepCopy()
	b.annotate(noted)
	return c.Patch(ctx, noted, client.MergeFrom(b.Cluster))
}

func (b *Backup) annotate(c *kube.Cluster) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.BackupTimeAnnotation, b.Time.Format(time.RFC3339))
	c.Annotations[v1alpha1.BackupKeysAnnotation] = FleetDigest(b.Objects)
}
