# shellcheck shell=bash
# The control plane, DNS and storage.

credentials() {
  local pki=$LAB/pki token
  mkdir -p "$pki"; token=$(openssl rand -hex 16)
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  "${new[@]}" -subj /CN=lab-ca -keyout "$pki/ca.key" -out "$pki/ca.crt" 2>/dev/null
  "${new[@]}" -subj /CN=kube-apiserver -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -keyout "$pki/tls.key" \
    -out "$pki/tls.crt" -addext basicConstraints=CA:false \
    -addext "subjectAltName=IP:$HUB,IP:10.89.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl genrsa -out "$pki/sa.key" 2048
  echo "$token,admin,admin,system:masters" >"$pki/tokens"
  {
    kubectl config set-cluster lab --server "https://$HUB:6443" --certificate-authority "$pki/ca.crt" --embed-certs
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context lab --cluster lab --user admin
    kubectl config use-context lab
  } >/dev/null
}

run_hub() {
  local pki=$LAB/pki
  "$TOOLS/etcd/usr/bin/etcd" --data-dir "$LAB/hub/etcd" --unsafe-no-fsync &>"$LAB/hub/etcd.log" &
  # Tests count the operator's writes in this log.
  echo '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata",
    "userGroups": ["system:serviceaccounts"], "verbs": ["create", "update", "patch", "delete"]}]}' >"$LAB/hub/audit.json"
  kube-apiserver --audit-policy-file "$LAB/hub/audit.json" --audit-log-path "$LAB/hub/audit.log" --audit-log-maxsize 2000 \
    --etcd-servers http://127.0.0.1:2379 --advertise-address $HUB \
    --tls-cert-file "$pki/tls.crt" --tls-private-key-file "$pki/tls.key" \
    --token-auth-file "$pki/tokens" --authorization-mode RBAC --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-cluster-ip-range $SERVICES --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.key" --service-account-signing-key-file "$pki/sa.key" \
    &>"$LAB/hub/apiserver.log" &
  await "the API server" kubectl get --raw /readyz
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000)
  kube-controller-manager "${common[@]}" --root-ca-file "$pki/ca.crt" \
    --service-account-private-key-file "$pki/sa.key" &>"$LAB/hub/controller-manager.log" &
  kube-scheduler "${common[@]}" &>"$LAB/hub/scheduler.log" &
  cat >"$LAB/hub/Corefile" <<EOT
.:53 {
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG lab
    pods insecure
    ttl 30
  }
  cache 30
}
EOT
  coredns -conf "$LAB/hub/Corefile" &>"$LAB/hub/coredns.log" &
}

# volumes N: adds N local volumes a node. A class named by LAB_CLASS is not the default, and cannot grow.
cmd_volumes() {
  local class=${LAB_CLASS:-local} default=true
  [[ $class == local ]] || default=false
  {
    echo '{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "'"$class"'", "annotations":
      {"storageclass.kubernetes.io/is-default-class": "'$default'"}}, "provisioner": "kubernetes.io/no-provisioner",
      "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": '$default'}'
    for n in $(nodes); do for _ in $(seq "$1"); do
      mkdir -p "$LAB/volumes"; dir=$(mktemp -d "$LAB/volumes/n$n-XXXXXXXX"); name=${dir##*/}
      echo '{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "'"${name,,}"'"}, "spec":
        {"storageClassName": "'"$class"'", "capacity": {"storage": "64Gi"}, "accessModes": ["ReadWriteOnce"],
        "local": {"path": "'"$dir"'"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions":
        [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n'"$n"'"]}]}]}}}}'
    done; done
  } | kc apply --server-side -f - >/dev/null
}
