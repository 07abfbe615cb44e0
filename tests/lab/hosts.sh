# shellcheck shell=bash
# Hosts: sets of namespaces that boot, and lose power, as machines do.

pid_of() { cat "$LAB/$1/pid" 2>/dev/null; }

alive() { grep -qsz "^LAB_HOST=$LAB/$1\$" "/proc/$(pid_of "$1")/environ"; }

inside() { local host=$1; shift; nsenter -t "$(pid_of "$host")" -n "$@"; }

# Starts `lab ROLE` as process 1 of new namespaces, so that killing it takes the whole host down.
boot() {
  local host=$1; shift
  mkdir -p "$LAB/$host"; rm -f "$LAB/$host/pid"
  LAB_HOST=$LAB/$host setsid -f unshare --net --mount --uts --ipc --pid --fork "$SELF" _init "$@" \
    </dev/null >>"$LAB/$host/init.log" 2>&1
  await "$host" test -s "$LAB/$host/pid"
}

cmd__init() {
  local outer; read -r outer _ </proc/self/stat # /proc is still the machine's here
  mount -t proc proc /proc
  ip link set lo up
  sysctl -qw net.ipv4.ip_forward=1
  echo "$outer" >"$LAB_HOST/pid"
  until ip route | grep -q default; do sleep 0.1; done
  "$@"
  wait
}

cmd_start() {
  local n=${1#n} image
  ! alive "$1" || die "$1 is running"
  cmd_stop "$1"
  boot "$1" run_node "$n"
  inside hub sh -ec "ip link del n$n 2>/dev/null || true
    ip link add n$n type veth peer name eth0 netns $(pid_of "$1"); ip link set n$n up
    ip route add 10.87.0.1$n dev n$n; ip route add 10.88.$n.0/24 via 10.87.0.1$n
    ip route add $SERVICES via 10.87.0.1$n metric $n"
  inside "$1" sh -ec "ip addr add 10.87.0.1$n peer $HUB dev eth0; ip link set eth0 up; ip route add default via $HUB"
  await "containerd on $1" cmd_node "$1" ctr version
  for image in "$LAB"/images/*.tar; do cmd_node "$1" ctr -n k8s.io images import "$image" >/dev/null; done
}

cmd_stop() {
  local pid dir
  if alive "$1"; then
    pid=$(pid_of "$1"); kill -KILL "$pid"
    await "the end of $1" test ! -e "/proc/$pid/ns/pid"
  fi
  # A kubelet that finds its old cgroups spends minutes on them before it starts any Pod.
  [[ -e $LAB/$1/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || await "the removal of $dir" find "$dir" -depth -type d -delete
  done <"$LAB/$1/cgroups"
  rm "$LAB/$1/cgroups"
}

cmd_node() { local host=$1; shift; nsenter -t "$(pid_of "$host")" -a "$@"; }

cmd_run() {
  alive hub || die "not up; run: lab up"
  printf 'nameserver %s\nsearch default.svc.cluster.local svc.cluster.local cluster.local\n' $HUB >"$LAB/resolv.conf"
  # shellcheck disable=SC2016 # expanded by the inner shell
  PATH=$PATH:$TOOLS/etcd/usr/bin exec nsenter -t "$(pid_of hub)" -n unshare --mount \
    sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$LAB/resolv.conf" "$@"
}
