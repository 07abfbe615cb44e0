# shellcheck shell=bash
# Images, made and loaded without a registry.

# image NAME... -- FILE=PATH... -- ENTRYPOINT...
cmd_image() {
  local names=() tmp pair file lib
  while [[ $1 != -- ]]; do names+=("$1"); shift; done; shift
  tmp=$(mktemp -d); mkdir -p "$tmp/root/tmp"; chmod 1777 "$tmp/root/tmp"
  while [[ $1 != -- ]]; do
    pair=$1; file=${pair%%=*}; shift
    install -D "$file" "$tmp/root${pair#*=}"
    for lib in $(ldd "$file" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$lib" "$tmp/root$lib"; done
  done; shift
  tar -C "$tmp/root" -cf "$tmp/layer.tar" .
  json() { printf '"%s",' "$@" | sed 's/^"",$//; s/,$//'; }
  cat >"$tmp/config.json" <<EOT
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": [$(json "$@")]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum "$tmp/layer.tar" | cut -d' ' -f1)"]}}
EOT
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [$(json "${names[@]}")], \"Layers\": [\"layer.tar\"]}]" >"$tmp/manifest.json"
  tar -C "$tmp" -cf "$tmp/${names[0]//[\/:]/_}.tar" manifest.json config.json layer.tar
  cmd_load "$tmp/${names[0]//[\/:]/_}.tar"
  rm -rf "$tmp"
}

cmd_load() {
  cp "$1" "$LAB/images/"
  for n in $(nodes); do
    ! alive "n$n" || cmd_node "n$n" ctr -n k8s.io images import "$LAB/images/${1##*/}" >/dev/null
  done
}

# Same names and layout as etcd's own release images: three programs and no shell.
cmd_etcd_image() {
  local tag; tag=v$("$1/etcd" --version | sed -n 's/^etcd Version: //p')
  cmd_image {gcr.io/etcd-development,quay.io/coreos,registry.k8s.io}/etcd:"$tag" -- \
    "$1/etcd=/usr/local/bin/etcd" "$1/etcdctl=/usr/local/bin/etcdctl" "$1/etcdutl=/usr/local/bin/etcdutl" --
}

# operator-image [PROFILE]: builds the Dockerfile's final stage around a program built here, and loads it as quorate:dev.
cmd_operator_image() {
  local profile=${1:-release} tmp
  tmp=$(mktemp -d)
  make -sC "$REPO" stage PROFILE="$profile" STAGE="$tmp/build/out"
  local buildah=(buildah --root "$tmp/storage" --runroot "$tmp/run" --storage-driver vfs)
  "${buildah[@]}" bud -q --pull-never --isolation chroot --build-context "build=$tmp/build" -t quorate:dev "$REPO" >/dev/null
  "${buildah[@]}" push -q quorate:dev "docker-archive:$tmp/quorate.tar:quorate:dev"
  cmd_load "$tmp/quorate.tar"
  install -D "$tmp/build/out/usr/local/bin/quorate" "$LAB/bin/quorate"
  ln -sf quorate "$LAB/bin/kubectl-quorate"
  ln -sf quorate "$LAB/bin/kubectl_complete-quorate"
  rm -rf "$tmp"
}
