// Package upstream is all that knows the operator of trusted-execution-clusters/operator: the two
// ConfigMaps that we keep in its formats, and the takeover of a namespace that it has filled.
package upstream

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// The ConfigMaps, and the key in each. Once we have written them, nothing of ours reads them.
const (
	ImagePCRsName       = "image-pcrs"
	ImagePCRsKey        = "image-pcrs.json"
	ReferenceValuesName = "trustee-rv-data"
	ReferenceValuesKey  = "reference-values.json"
)

// Entry is one image in image-pcrs. With its "pcrs" it is also a valid label.
type Entry struct {
	FirstSeen *metav1.Time `json:"first_seen"`
	Reference string       `json:"reference"`
	PCRs      []boot.PCR   `json:"pcrs"`
}

// ImagePCRs lists each approved image's most usual boot, by the image's name.
func ImagePCRs(images []v1alpha1.ApprovedImage) (string, error) {
	entries := map[string]Entry{}
	for _, image := range images {
		if image.Approves() {
			entries[image.Name] = Entry{image.Status.FirstSeen, image.Spec.Image, boot.NewLabel(boot.Chains(image.Status.Measurements, boot.Platform{SecureBoot: true})).PCRs}
		}
	}
	encoded, err := json.Marshal(entries)
	return string(encoded), err
}

type referenceValue struct {
	Version    string      `json:"version"`
	Name       string      `json:"name"`
	Expiration metav1.Time `json:"expiration"`
	Value      []string    `json:"value"`
}

// ReferenceValues lists every value that each register may take.
func ReferenceValues(images []v1alpha1.ApprovedImage) (string, error) {
	var all []*v1alpha1.Measurements
	var newest time.Time
	for _, image := range images {
		if !image.Approves() {
			continue
		}
		all = append(all, image.Status.Measurements)
		if seen := image.Status.FirstSeen; seen != nil && seen.After(newest) {
			newest = seen.Time
		}
	}
	if len(all) == 0 {
		return "[]", nil
	}
	byName := map[string]sets.Set[string]{"tpm_svn": sets.New("1")}
	for _, chain := range boot.Chains(boot.Merge(all...), boot.Platform{SecureBoot: true}) {
		for _, pcr := range chain.PCRs {
			if pcr.ID == 12 {
				continue // it is zero on most routes, and this format cannot say on which
			}
			name := fmt.Sprintf("tpm_pcr%d", pcr.ID)
			if byName[name] == nil {
				byName[name] = sets.New[string]()
			}
			byName[name].Insert(string(pcr.Value))
		}
	}
	// Nothing enforces the expiration. It follows from the images, not from the
	// clock, so that an idle operator writes nothing.
	var values []referenceValue
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, referenceValue{"0.1.0", name, metav1.NewTime(newest.AddDate(1, 0, 0)), sets.List(byName[name])})
	}
	encoded, err := json.Marshal(values)
	return string(encoded), err
}
