{{- if .Values.cluster.create }}
{{- /* An existing cluster object keeps a managedTLS that it has, since Trustee serves only the scheme that it is told. */}}
{{- $spec := deepCopy .Values.cluster.spec }}
{{- $api := "trusted-execution-clusters.io/v1alpha1" }}
{{- if and (not (hasKey $spec "managedTLS")) (.Capabilities.APIVersions.Has $api) }}
{{- if dig "spec" "managedTLS" false (lookup $api "TrustedExecutionCluster" .Release.Namespace .Values.cluster.name) }}
{{- $_ := set $spec "managedTLS" true }}
{{- end }}
{{- end }}
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: TrustedExecutionCluster
metadata:
  name: {{ .Values.cluster.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/managed-by: Helm
  annotations:
    helm.sh/resource-policy: keep
    {{- /*
    Helm cannot make an object in the same step as its CRD, so the very first time
    this is a hook, marked as the release's own for the next upgrade to adopt.
    It must be a hook only while its kind is unknown, when there can be no such
    object yet: by default Helm deletes a hook before it makes it. The delete
    policy below matches none of Helm's, and so turns that default off as well.
    */}}
    {{- if and .Values.crds.install (not (.Capabilities.APIVersions.Has "trusted-execution-clusters.io/v1alpha1")) }}
    {{- /* Helm 3 changes nothing in an object that it adopts, so it would drop the next upgrade's spec in silence. */}}
    {{- if hasPrefix "v3." .Capabilities.HelmVersion.Version }}
    {{- fail "Helm 3 cannot make the cluster object together with its CRD. Install with --set cluster.create=false, then upgrade without that; or use Helm 4. For 'helm template', add --api-versions trusted-execution-clusters.io/v1alpha1" }}
    {{- end }}
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: never
    meta.helm.sh/release-name: {{ .Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ .Release.Namespace | quote }}
    {{- end }}
spec: {{ toJson $spec }}
{{- end }}
