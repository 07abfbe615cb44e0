# Watches the PD of a TidbCluster named basic, and keeps a Service of its healthy members. Tried against PD itself, not
# under tidb-operator. With TLS, add credentialsSecret: basic-cluster-client-secret, and use https.
apiVersion: quorate.dev/v1alpha1
kind: ExternalCluster
metadata:
  name: basic-pd
spec:
  protocol: PD
  endpoints: [http://basic-pd:2379]
  expectedMembers: 3
  publish:
    service: healthy-pd
