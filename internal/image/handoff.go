package image

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// A measurement pod has no API access. It leaves its result as its termination
// message, which the kubelet copies into the pod's status.
const (
	// ExitUnusable is its exit status for an image that no retry can cure.
	ExitUnusable = 3

	handoffPrefix = "tec-measurements-1:"
	// maxHandoff is the kubelet's limit on that message.
	maxHandoff = 4096
	maxDecoded = 1 << 20
)

// EncodeHandoff writes measurements as a termination message.
func EncodeHandoff(m *v1alpha1.Measurements) (string, error) {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
	if err := errors.Join(json.NewEncoder(w).Encode(m), w.Close()); err != nil {
		return "", err
	}
	message := handoffPrefix + base64.RawStdEncoding.EncodeToString(packed.Bytes())
	if len(message) > maxHandoff {
		return "", unusable("its measurements take %d bytes, and a Job can hand back %d; let the operator read it from a registry or a mirror", len(message), maxHandoff)
	}
	return message, nil
}

// DecodeHandoff reads one.
func DecodeHandoff(message string) (*v1alpha1.Measurements, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(message), handoffPrefix)
	if !ok {
		return nil, fmt.Errorf("it left no measurements, but %.200q", message)
	}
	m := &v1alpha1.Measurements{}
	r, err := gzip.NewReader(base64.NewDecoder(base64.RawStdEncoding, strings.NewReader(encoded)))
	if err != nil {
		return nil, fmt.Errorf("its measurements are damaged: %w", err)
	}
	decoded, err := io.ReadAll(io.LimitReader(r, maxDecoded))
	if err == nil {
		err = json.Unmarshal(decoded, m)
	}
	if err != nil {
		return nil, fmt.Errorf("its measurements are damaged: %w", err)
	} else if len(m.Kernels)+len(m.UKIs) == 0 {
		return nil, errors.New("its measurements name no kernel")
	}
	return m, nil
}
