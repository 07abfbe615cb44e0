{{- define "quorate.name" -}}
{{- ternary .Release.Name (printf "%s-quorate" .Release.Name) (contains "quorate" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name would collide. */}}
{{- define "quorate.globalName" -}}
{{ include "quorate.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "quorate.selector" -}}
app.kubernetes.io/name: quorate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "quorate.labels" -}}
{{ include "quorate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "quorate.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toYaml | trimAll "\"" }}
{{- end }}

{{/* Comma-separated, and empty for all. */}}
{{- define "quorate.namespaces" -}}
{{- .Values.watchNamespaces | join "," | nospace | splitList "," | uniq | join "," -}}
{{- end }}

{{- define "quorate.readNodes" -}}
{{- kindIs "bool" .Values.readNodes | ternary .Values.readNodes (not .Values.watchNamespaces) -}}
{{- end }}

{{/* A map whose values must be strings, however they were typed. */}}
{{- define "quorate.strings" -}}
{{- range $key, $value := . }}
{{ $key | quote }}: {{ toString $value | quote }}
{{- end }}
{{- end }}
