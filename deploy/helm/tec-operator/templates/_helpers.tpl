{{- define "tec.image" -}}
{{- .Values.image.repository | default (include "tec.repository" .) -}}
{{- with .Values.image.digest }}@{{ . }}{{ else }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}{{ end -}}
{{- end }}
