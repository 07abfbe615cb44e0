# shellcheck shell=bash
# A node: its own cgroups, containerd, kubelet and kube-proxy.

unified() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

delegate() { sed 's/[a-z_]*/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

# Where a node's cgroup goes in one mounted hierarchy: under our own, so that our limits still hold.
# Version 2 gives no controllers to the children of a cgroup that has processes, so there it is the top.
parent_cgroup() {
  local name=${1##*/}
  if unified; then delegate "$1"; echo "$1"; return; fi
  [[ $name == unified ]] && name=
  echo "$1$(sed -En "s/^[0-9]+:(name=)?$name://p" /proc/self/cgroup)"
}

run_node() {
  local root dir
  for root in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do
    dir=$(parent_cgroup "$root")/${LAB##*/}-n$1
    mkdir -p "$dir"; echo "$dir" >>"$LAB_HOST/cgroups"
    if [[ $root == */cpuset ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$dir/../$file" >"$dir/$file"; done
    fi
    echo 0 >"$dir/cgroup.procs"
  done
  exec unshare --cgroup "$SELF" _node "$1"
}

cmd__node() {
  local n=$1 home=$LAB_HOST root type options key
  hostname "n$n"
  # Mounted again, each hierarchy shows this node's cgroup as its root.
  findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS | while read -r root type options; do
    umount "$root"; mount -t "$type" -o "$options" cgroup "$root"
  done
  if unified; then
    mkdir /sys/fs/cgroup/init; echo 0 >/sys/fs/cgroup/init/cgroup.procs; delegate /sys/fs/cgroup
  fi
  # The kubelet insists on these machine-wide settings; it gets private stand-ins.
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [[ -e /proc/sys/$key ]] || continue
    cat "/proc/sys/$key" >"$home/${key##*/}"; mount --bind "$home/${key##*/}" "/proc/sys/$key"
  done
  mount -t tmpfs tmpfs /run
  for root in lib log; do mkdir -p "$home/$root"; done
  mount --bind "$home/lib" /var/lib; mount --bind "$home/log" /var/log
  mount --make-rshared /
  mkdir -p "$home/cni"
  cat >"$home/cni/pods.conflist" <<EOT
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam":
  {"type": "host-local", "subnet": "10.88.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOT
  cat >"$home/containerd.toml" <<EOT
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "lab.local/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$home/cni" }
EOT
  cat >"$home/kubelet.yaml" <<EOT
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$HUB]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
oomScoreAdj: 0
maxPods: 250
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
featureGates: {KubeletInUserNamespace: true}
EOT
  containerd --config "$home/containerd.toml" &>>"$home/containerd.log" &
  await containerd ctr version
  kubelet --config "$home/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "10.87.0.1$n" \
    --node-labels "topology.kubernetes.io/zone=zone-$n" &>>"$home/kubelet.log" &
  kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr 10.88.0.0/16 \
    --conntrack-max-per-core 0 --oom-score-adj 0 &>>"$home/kube-proxy.log" &
  wait
}
