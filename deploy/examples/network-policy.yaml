# Lets in only what the cluster demo needs. Label the Pods of applications with etcd-client: demo.
# Not tried against a network plugin that enforces it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo
spec:
  podSelector:
    matchLabels: {quorate.dev/cluster: demo}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {quorate.dev/cluster: demo}
      ports: [{port: peer}]
    # The operator probes the client and metrics ports, and checks new certificates on the peer port.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: quorate-system}
          podSelector:
            matchLabels: {app.kubernetes.io/name: quorate}
    - from:
        - podSelector:
            matchLabels: {etcd-client: demo}
        # Backup Jobs.
        - podSelector:
            matchLabels: {quorate.dev/worker: demo}
      ports: [{port: client}]
    # Prometheus, and the API server for kubectl quorate. This port serves no keys.
    - ports: [{port: metrics}]
