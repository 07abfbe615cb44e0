{{- define "quorate.monitorMetadata" -}}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "quorate.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ include "quorate.strings" . | trim | nindent 2 }}{{ end }}
{{- end }}
{{- if .Values.monitoring.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "quorate.name" . }}
  {{- include "quorate.monitorMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "quorate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A cluster's series carry its namespace, not the operator's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: quorate}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "quorate.name" . }}-members
  {{- include "quorate.monitorMetadata" . | nindent 2 }}
spec:
  namespaceSelector:
    {{- with include "quorate.namespaces" . }}
    matchNames: {{ splitList "," . | toJson }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: quorate
      app.kubernetes.io/name: etcd
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        # The usual etcd alerts count members by job, so each cluster has its own.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_label_quorate_dev_cluster]
          separator: /
          targetLabel: job
          replacement: etcd/$1
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_quorate_dev_cluster], targetLabel: name}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "quorate.name" . }}
  {{- include "quorate.monitorMetadata" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "quorate.name" . }}-dashboard
  {{- include "quorate.monitorMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  quorate.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
