{{- $global := include "quorate.globalName" . }}
{{- $rules := include "quorate.rules" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "quorate.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "quorate.labels" . | nindent 4 }}
{{- include "quorate.grant" (dict "root" . "name" (print (include "quorate.name" .) "-lease") "namespace" .Release.Namespace "rules" (include "quorate.leaseRules" .)) }}
{{- range include "quorate.namespaces" . | splitList "," | compact }}
{{- include "quorate.grant" (dict "root" $ "name" $global "namespace" . "rules" $rules) }}
{{- else }}
{{- include "quorate.grant" (dict "root" . "name" $global "rules" $rules) }}
{{- end }}
{{- if eq (include "quorate.readNodes" .) "true" }}
{{- include "quorate.grant" (dict "root" . "name" (print $global ":nodes") "rules" (include "quorate.nodeRules" .)) }}
{{- end }}
