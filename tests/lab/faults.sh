# shellcheck shell=bash
# Network faults.

# cut A [B]: silently drops every packet between A and B (default: everyone). Each is hub, a node with its Pods,
# or an address. Cuts are kept apart by name, so that tests can heal their own while others last.
cmd_cut() {
  addresses() { [[ $1 == n[0-9] ]] && echo "{ 10.87.0.1${1#n}, 10.88.${1#n}.0/24 }" || echo "${1/hub/$HUB}"; }
  local a b hosts=hub
  a=$(addresses "$1"); b=$(addresses "${2:-0.0.0.0/0}")
  [[ $1 == n[0-9] ]] || hosts="hub $(nodes | sed 's/^/n/')"
  for host in $hosts; do
    ! alive "$host" || inside "$host" nft -f - <<EOT
table ip cut-${LAB_CUT:-default} {
  chain in { type filter hook prerouting priority -400; ip saddr $a ip daddr $b drop; ip saddr $b ip daddr $a drop; }
  chain out { type filter hook postrouting priority 400; ip saddr $a ip daddr $b drop; ip saddr $b ip daddr $a drop; }
}
EOT
  done
}

cmd_heal() {
  for host in hub $(nodes | sed 's/^/n/'); do
    ! alive "$host" || inside "$host" nft delete table ip "cut-${LAB_CUT:-default}" 2>/dev/null || true
  done
}
