# Five members, one a zone where there are enough, with hourly backups. The Secret s3 is as in docs/backup.md.
apiVersion: quorate.dev/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  version: 3.6.18
  replicas: 5
  storage:
    size: 20Gi
  resources:
    requests: {cpu: "1", memory: 2Gi}
  podTemplate:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # A replacement joins before a live member leaves, so this needs a sixth node.
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {quorate.dev/cluster: main}
  backup:
    to: {url: s3://my-bucket/etcd, secret: s3}
