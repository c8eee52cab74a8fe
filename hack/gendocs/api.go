package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
)

type schema = apiextensions.JSONSchemaProps

func writeAPI(w io.Writer) error {
	stream, err := manifests.CRDs()
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "# API\n\n%s\nEvery kind is namespaced, in `%s`. `kubectl get tec` lists them all.\n", notice, v1alpha1.GroupVersion)
	for document := range strings.SplitSeq("\n"+string(stream), "\n---\n") {
		var crd apiextensions.CustomResourceDefinition
		if err := yaml.Unmarshal([]byte(document), &crd); err != nil {
			return err
		} else if crd.Name == "" {
			continue
		}
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(w, "\n## %s\n\n%s Short name: `%s`.\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n", crd.Spec.Names.Kind, oneLine(root.Description), crd.Spec.Names.ShortNames[0])
		writeFields(w, "spec", root.Properties["spec"])
		writeFields(w, "status", root.Properties["status"])
	}
	return nil
}

func writeFields(w io.Writer, path string, parent schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field, full := parent.Properties[name], path+"."+name
		meaning, kind := oneLine(field.Description), field.Type
		if slices.Contains(parent.Required, name) {
			meaning += " Required."
		}
		inner, innerPath := field, full
		if field.Items != nil {
			inner, innerPath, kind = *field.Items.Schema, full+"[]", "list of "+field.Items.Schema.Type
		}
		fmt.Fprintf(w, "| `%s` | %s | %s |\n", full, kind, meaning)
		if name != "conditions" {
			writeFields(w, innerPath, inner)
		}
	}
}

func oneLine(s string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(s), " "), "|", `\|`)
}
