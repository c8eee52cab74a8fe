package tokens

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const maxLabels = 32

// ParseLabels reads labels for a token's Machines. Each is KEY=VALUE, or several with commas between, as kubectl shows them.
func ParseLabels(typed []string) (labels.Set, error) {
	set := labels.Set{}
	for _, list := range typed {
		for pair := range strings.SplitSeq(list, ",") {
			key, value, ok := strings.Cut(pair, "=")
			if key, value = strings.TrimSpace(key), strings.TrimSpace(value); !ok {
				return nil, fmt.Errorf("%.100q is not KEY=VALUE", pair)
			} else if set.Has(key) && set[key] != value {
				return nil, fmt.Errorf("the label %.100q has two values", key)
			}
			set[key] = value
		}
	}
	return set, checkLabels(set)
}

// checkLabels refuses what the API server would, and the labels of our own group, which decide when a Machine is deleted.
func checkLabels(set labels.Set) error {
	if len(set) > maxLabels {
		return fmt.Errorf("%d labels exceed the limit of %d", len(set), maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(set[key])...); len(faults) > 0 {
			return fmt.Errorf("%.100q is not a valid label: %s", key+"="+set[key], faults[0])
		} else if strings.Contains("."+key, "."+v1alpha1.Group+"/") {
			return fmt.Errorf("the label %s is under %s, which is the operator's own", key, v1alpha1.Group)
		}
	}
	return nil
}
