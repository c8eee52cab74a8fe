{{- /* The Deployment that "tec manifests" prints, changed by the values. */}}
{{- $deployment := include "tec.operator" . | fromYaml }}
{{- $pod := $deployment.spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $args := $container.args }}

{{- range .Values.registry.pullSecrets }}
  {{- $args = append $args (print "--pull-secret=" .) }}
{{- end }}

{{- with .Values.registry.caBundle }}
  {{- $args = append $args "--registry-ca=/etc/tec/registry/ca.pem" }}
  {{- $volume := dict "name" "registry-ca" "configMap" (dict "name" "tec-registry-ca") }}
  {{- $mount := dict "name" "registry-ca" "mountPath" "/etc/tec/registry" "readOnly" true }}
  {{- $_ := set $pod "volumes" (append ($pod.volumes | default list) $volume) }}
  {{- $_ = set $container "volumeMounts" (append ($container.volumeMounts | default list) $mount) }}
  {{- /* The operator reads it once, so a new bundle needs a new pod. */}}
  {{- $_ = set $deployment.spec.template.metadata "annotations" (dict "checksum/registry-ca" (sha256sum .)) }}
{{- end }}

{{- with .Values.backups.volume }}
  {{- $volume := set (deepCopy .) "name" "backups" }}
  {{- $mount := dict "name" "backups" "mountPath" "/backups" }}
  {{- $_ := set $pod "volumes" (append ($pod.volumes | default list) $volume) }}
  {{- $_ = set $container "volumeMounts" (append ($container.volumeMounts | default list) $mount) }}
  {{- with $.Values.backups.fsGroup }}
    {{- $_ = set $pod "securityContext" (merge (dict "fsGroup" (int64 .) "fsGroupChangePolicy" "OnRootMismatch") ($pod.securityContext | default dict)) }}
  {{- end }}
  {{- /* The old pod goes first, as the volume may attach to one node only. Server-side apply cannot switch to Recreate. */}}
  {{- $_ = set $deployment.spec "strategy" (dict "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) }}
{{- end }}

{{- $env := .Values.operator.env }}
{{- $given := dict }}
{{- range $env }}{{ $_ := set $given .name true }}{{ end }}
{{- range $container.env }}{{ if not (hasKey $given .name) }}{{ $env = append $env . }}{{ end }}{{ end }}

{{- $_ := set $container "env" $env }}
{{- $_ = set $container "args" (concat $args .Values.operator.args) }}
{{- with .Values.operator.resources }}{{ $_ = set $container "resources" . }}{{ end }}
{{- with .Values.operator.nodeSelector }}{{ $_ = set $pod "nodeSelector" . }}{{ end }}
{{- with .Values.operator.tolerations }}{{ $_ = set $pod "tolerations" . }}{{ end }}
{{- with .Values.imagePullSecrets }}{{ $_ = set $pod "imagePullSecrets" . }}{{ end }}
{{ toYaml $deployment }}
