//! etcd's command line: our defaults, then the user's flags, then the flags that we own.

use std::collections::BTreeMap;

use super::Renderer;
use crate::api::{
    ClientTls, EtcdClusterSpec, Version,
    names::{CLIENT_PORT, METRICS_PORT, Ordinal, PEER_PORT},
    work::DATA_MOUNT,
};

pub(super) const TLS_MOUNT: &str = "/etc/etcd/tls";

/// Each check's name on 3.5, and its feature gate from 3.6 on.
const CORRUPTION_CHECKS: [(&str, &str); 2] = [
    ("experimental-initial-corrupt-check", "InitialCorruptCheck"),
    ("experimental-compact-hash-check-enabled", "CompactHashCheck"),
];

/// Flags that only lost their `experimental-` prefix in 3.6.
const STABILISED: [&str; 6] = [
    "corrupt-check-time",
    "compact-hash-check-time",
    "watch-progress-notify-interval",
    "compaction-batch-limit",
    "warning-apply-duration",
    "bootstrap-defrag-threshold-megabytes",
];

/// Leaves room for the write-ahead log, and for the second copy that defragmenting makes. etcd advises 8 GiB at most.
pub fn default_quota(volume: u64) -> u64 {
    (volume.saturating_sub(512 << 20) / 5 * 2).min(8 << 30)
}

pub fn quota(spec: &EtcdClusterSpec, volume: u64) -> u64 {
    let set = spec.config.flags().get("quota-backend-bytes").and_then(|bytes| bytes.parse().ok());
    set.unwrap_or_else(|| default_quota(volume))
}

impl Renderer<'_> {
    pub(super) fn args(&self, ordinal: Ordinal, version: Version, volume: u64) -> Vec<String> {
        let spec = &self.cluster.spec;
        let mut flags = spec.config.flags();
        flags = flags.into_iter().map(|(flag, value)| (spelled(flag, version), value)).collect();
        add_defaults(&mut flags, version.experimental_flags(), volume);

        let (scheme, host) = (spec.tls.client.scheme(), self.names.member_host(ordinal));
        let prefix = if version.experimental_flags() { "experimental-" } else { "" };
        let mut set = |flag: &str, value: String| flags.insert(flag.into(), value);
        set("name", self.names.member(ordinal));
        // A directory of its own: a volume's root may hold lost+found, and is not ours to chmod.
        set("data-dir", format!("{DATA_MOUNT}/data"));
        set("initial-cluster-token", self.token.into());
        set("initial-advertise-peer-urls", self.names.peer_url(ordinal));
        set("advertise-client-urls", format!("{scheme}://{host}:{CLIENT_PORT}"));
        set("listen-client-urls", format!("{scheme}://0.0.0.0:{CLIENT_PORT}"));
        set("listen-peer-urls", format!("https://0.0.0.0:{PEER_PORT}"));
        set("listen-metrics-urls", format!("http://0.0.0.0:{METRICS_PORT}"));
        set("peer-cert-file", format!("{TLS_MOUNT}/peer.crt"));
        set("peer-key-file", format!("{TLS_MOUNT}/peer.key"));
        set("peer-trusted-ca-file", format!("{TLS_MOUNT}/peer-ca.crt"));
        set("peer-client-cert-auth", "true".into());
        // That check rests on reverse DNS. Skipping it is safe because the peer CA signs for this cluster alone.
        set(&format!("{prefix}peer-skip-client-san-verification"), "true".into());
        if spec.tls.client != ClientTls::Plain {
            set("cert-file", format!("{TLS_MOUNT}/server.crt"));
            set("key-file", format!("{TLS_MOUNT}/server.key"));
        }
        if spec.tls.client == ClientTls::Mutual {
            set("trusted-ca-file", format!("{TLS_MOUNT}/client-ca.crt"));
            set("client-cert-auth", "true".into());
        }
        // The kubelet would expand $(NAME).
        flags.iter().map(|(flag, value)| format!("--{flag}={}", value.replace('$', "$$"))).collect()
    }
}

/// One spec must work on both sides of an upgrade, so a flag is given the spelling that the version knows.
fn spelled(flag: String, version: Version) -> String {
    let bare = flag.strip_prefix("experimental-").unwrap_or(&flag);
    match (STABILISED.contains(&bare), version.experimental_flags()) {
        (true, true) => format!("experimental-{bare}"),
        (true, false) => bare.into(),
        (false, _) => flag,
    }
}

fn add_defaults(flags: &mut BTreeMap<String, String>, experimental: bool, volume: u64) {
    flags.entry("quota-backend-bytes".into()).or_insert_with(|| default_quota(volume).to_string());
    if flags.entry("auto-compaction-mode".into()).or_insert_with(|| "periodic".into()) == "periodic" {
        flags.entry("auto-compaction-retention".into()).or_insert_with(|| "1h".into());
    }
    for (flag, gate) in CORRUPTION_CHECKS {
        if experimental {
            flags.entry(flag.into()).or_insert_with(|| "true".into());
        } else if !flags.contains_key(flag) {
            let gates = flags.entry("feature-gates".into()).or_default();
            if !gates.split(',').any(|set| set.trim().starts_with(&format!("{gate}="))) {
                *gates = format!("{gates},{gate}=true").trim_start_matches(',').into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_defaults(user: &[(&str, &str)], experimental: bool) -> BTreeMap<String, String> {
        let mut flags = user.iter().map(|(flag, value)| (flag.to_string(), value.to_string())).collect();
        add_defaults(&mut flags, experimental, 8 << 30);
        flags
    }

    #[test]
    fn defaults_give_way_to_the_users_flags() {
        assert_eq!(with_defaults(&[], false)["feature-gates"], "InitialCorruptCheck=true,CompactHashCheck=true");
        let gates = with_defaults(&[("feature-gates", "CompactHashCheck=false")], false);
        assert_eq!(gates["feature-gates"], "CompactHashCheck=false,InitialCorruptCheck=true");
        assert!(
            !with_defaults(&[("auto-compaction-mode", "revision")], true).contains_key("auto-compaction-retention")
        );
        assert_eq!(with_defaults(&[("quota-backend-bytes", "1")], true)["quota-backend-bytes"], "1");
    }

    #[test]
    fn a_full_database_can_still_be_defragmented() {
        for volume in [1_000_000_000, 8 << 30, 1 << 40] {
            let quota = default_quota(volume);
            assert!((150 << 20..=8 << 30).contains(&quota) && 2 * quota + (512 << 20) <= volume);
        }
    }
}
