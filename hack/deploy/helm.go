package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/version"
)

// These stand in the manifests until they become template actions.
const (
	namespaceMark = "HELM_NAMESPACE"
	imageMark     = "HELM_IMAGE"
)

// toTemplate also keeps Helm from reading braces in a description or an alert as its own.
var toTemplate = strings.NewReplacer(
	"{{", `{{ "{{" }}`,
	"."+namespaceMark, ".{{ .Release.Namespace }}",
	namespaceMark, "{{ .Release.Namespace | quote }}",
	imageMark, `{{ include "tec.image" . | quote }}`,
).Replace

func chartFile() string {
	return header + fmt.Sprintf(`apiVersion: v2
name: %s
description: %s
home: %s
version: %[4]s
appVersion: %[4]q
kubeVersion: ">=%s-0"
`, manifests.Name, description, home, version.Version, oldestKubernetes)
}

// templates writes those that hold the manifests. The chart's other templates are
// written by hand, and hold what only Helm has.
func templates(t *tree) error {
	p, err := manifests.For(namespaceMark, imageMark)
	if err != nil {
		return err
	}
	definitions, err := customResourceDefinitions()
	if err != nil {
		return err
	}
	plain := func(objects ...manifests.Object) (out string) {
		for _, o := range objects {
			out += toTemplate(t.yaml(o))
			// On the account, they reach the pods that the operator makes too.
			if o.GetKind() == "ServiceAccount" {
				out += "{{- with .Values.imagePullSecrets }}\nimagePullSecrets: {{ toJson . }}\n{{- end }}\n"
			}
		}
		return out
	}
	kept := func(objects ...manifests.Object) string {
		for _, o := range objects {
			annotate(o, "helm.sh/resource-policy", "keep")
		}
		return plain(objects...)
	}
	block := func(action, body string) string { return "{{- " + action + " }}\n" + body + "{{- end }}\n" }
	define := func(name, body string) string {
		return block(fmt.Sprintf("define %q", name), strings.TrimPrefix(body, "---\n"))
	}
	const notice = "{{/* Written by 'make generate'. Do not edit. */}}\n"

	t.files["crds.yaml"] = notice + block("if .Values.crds.install", kept(definitions...))
	t.files["rbac.yaml"] = notice + plain(p.OperatorAccess...) + plain(p.People...) + kept(p.ServerAccess...)
	t.files["network-policies.yaml"] = notice + block("if .Values.networkPolicies.enabled", kept(p.NetworkPolicies...))
	t.files["disruption-budget.yaml"] = notice + block("if .Values.disruptionBudget.enabled", kept(p.Budget))
	t.files["guard.yaml"] = notice + block("if .Values.guard.enabled", kept(p.Guard...))
	t.files["nodes.yaml"] = notice + block("if .Values.nodes.enabled", kept(p.Nodes...))
	repository, _, _ := strings.Cut(version.Image(), ":")
	apps := []string{component.OperatorName}
	for _, server := range component.Servers {
		apps = append(apps, server.App)
	}
	t.files["_parts.tpl"] = notice +
		fmt.Sprintf("{{- define \"tec.repository\" }}%s{{ end }}\n", repository) +
		fmt.Sprintf("{{- define \"tec.apps\" }}[%s]{{ end }}\n", strings.Join(apps, ", ")) +
		define("tec.operator", plain(p.Operator)) +
		define("tec.alerts", toTemplate(t.text(os.ReadFile("deploy/monitoring/alerts.yaml"))))
	return nil
}
