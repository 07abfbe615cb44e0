# Watches and backs up the etcd of a kubeadm cluster. The tests watch etcd with certificates made as kubeadm makes
# them, not kubeadm itself. These credentials open all of Kubernetes' data, so use a namespace that only
# administrators can read. On a control-plane node:
#
#   cd /etc/kubernetes/pki/etcd
#   kubectl create secret generic kubeadm-etcd --from-file ca.crt \
#     --from-file tls.crt=healthcheck-client.crt --from-file tls.key=healthcheck-client.key
apiVersion: quorate.dev/v1alpha1
kind: ExternalCluster
metadata:
  name: kubeadm
spec:
  # One control-plane node's address is enough; the other members are discovered.
  endpoints: [https://192.0.2.10:2379]
  credentialsSecret: kubeadm-etcd
  expectedMembers: 3
  backup:
    to: {url: s3://my-bucket/etcd, secret: s3}
