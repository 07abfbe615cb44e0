# Three members with mutual TLS, each on an 8Gi volume of the default storage class.
apiVersion: quorate.dev/v1alpha1
kind: EtcdCluster
metadata:
  name: demo
spec:
  version: 3.6.18
