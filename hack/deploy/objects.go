package main

import (
	"bytes"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tecoperator/tec-operator/internal/install/manifests"
)

func customResourceDefinitions() (definitions []manifests.Object, err error) {
	stream, err := manifests.CRDs()
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(stream)); ; {
		o := &unstructured.Unstructured{}
		if err := decoder.Decode(o); errors.Is(err, io.EOF) {
			return definitions, nil
		} else if err != nil {
			return nil, err
		}
		definitions = append(definitions, o)
	}
}

func annotate(o manifests.Object, key, value string) {
	o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{key: value}))
}

// as reads an object into a typed one.
func as[T any](t *tree, o manifests.Object) (typed T) {
	t.errs = append(t.errs, yaml.Unmarshal([]byte(t.yaml(o)), &typed))
	return typed
}
