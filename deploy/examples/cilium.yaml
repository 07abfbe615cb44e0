# Cilium's key-value store. Run it in another Kubernetes cluster than the one whose network Cilium provides: members
# need a working network to start. Not tried with Cilium itself.
#
# Cilium wants its own key names, so copy the Secret, and again after each renewal:
#   for key in ca.crt tls.crt tls.key; do
#     kubectl get secret cilium-etcd-client -o "go-template={{index .data \"$key\" | base64decode}}" >$key
#   done
#   kubectl --context OTHER -n kube-system create secret generic cilium-etcd-secrets \
#     --from-file etcd-client-ca.crt=ca.crt --from-file etcd-client.crt=tls.crt --from-file etcd-client.key=tls.key
# Then in Cilium's values:
#   etcd: {enabled: true, ssl: true, endpoints: ["https://cilium-etcd.example.com:2379"]}
apiVersion: quorate.dev/v1alpha1
kind: EtcdCluster
metadata:
  name: cilium-etcd
spec:
  version: 3.6.18
  service:
    type: LoadBalancer
  tls:
    extraNames: [cilium-etcd.example.com]
    validity: 8760h
