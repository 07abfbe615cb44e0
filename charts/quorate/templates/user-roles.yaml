{{- /* Whoever may edit Pods in a namespace may run etcd there: it gives them nothing that Pods would not. */}}
{{- if kindIs "bool" .Values.aggregateRoles | ternary .Values.aggregateRoles (not .Values.watchNamespaces) }}
{{- range $role := list "view" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "quorate.globalName" $ }}:{{ $role }}
  labels: {{- include "quorate.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [quorate.dev]
    resources: [etcdclusters, etcdclusters/scale, externalclusters, etcdbackups, etcdrestores]
    verbs: [get, list, watch{{ if eq $role "edit" }}, create, update, patch, delete, deletecollection{{ end }}]
{{- end }}
{{- end }}
