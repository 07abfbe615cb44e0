//! The Secrets that hold certificates. A certificate is issued only when the one in place will no longer do.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Renderer, digest};
use crate::{
    api::{
        ClientTls,
        names::{self, Ordinal},
    },
    pki::{self, Authority, Pair, Subject},
};

pub struct Authorities {
    /// Absent with `tls.client: Plain`.
    pub client: Option<Authority>,
    pub peer: Authority,
}

/// What a Secret should hold.
pub struct Recipe<'a> {
    pub name: String,
    metadata: Value,
    texts: BTreeMap<&'static str, String>,
    /// Each is stored as STEM.crt and STEM.key.
    leaves: Vec<(&'static str, &'a Authority, Subject)>,
    validity: Duration,
}

pub fn key<'a>(secret: &'a Secret, name: &str) -> Option<&'a [u8]> {
    secret.data.as_ref()?.get(name).map(|bytes| bytes.0.as_slice())
}

fn secret(metadata: Value, data: BTreeMap<String, ByteString>) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

impl Renderer<'_> {
    pub fn authority_secret(&self, name: &str, pair: &Pair) -> Value {
        let data = [("tls.crt", &pair.certificate), ("tls.key", &pair.key)];
        secret(self.kept(name), data.map(|(key, text)| (key.into(), ByteString(text.clone().into()))).into())
    }

    fn recipe<'a>(&self, name: String, metadata: Value, authorities: &'a Authorities) -> Recipe<'a> {
        let texts = authorities.client.iter().map(|ca| ("ca.crt", ca.certificate.clone())).collect();
        Recipe { name, metadata, texts, leaves: Vec::new(), validity: self.cluster.spec.tls.validity.get() }
    }

    pub fn member_recipe<'a>(&self, ordinal: Ordinal, authorities: &'a Authorities) -> Recipe<'a> {
        let name = self.names.member_secret(ordinal);
        let mut recipe = self.recipe(name.clone(), self.of_member(self.owned(&name), ordinal), authorities);
        recipe.texts.insert("peer-ca.crt", authorities.peer.certificate.clone());
        let peer = Subject { common_name: None, hosts: vec![self.names.member_host(ordinal)] };
        recipe.leaves.push(("peer", &authorities.peer, peer));
        let server = Subject { common_name: None, hosts: self.server_hosts(ordinal) };
        recipe.leaves.extend(authorities.client.as_ref().map(|ca| ("server", ca, server)));
        recipe
    }

    /// `NAME-client` for applications, and `NAME-root` for administrators and the operator.
    pub fn client_recipes<'a>(&self, authorities: &'a Authorities) -> [Recipe<'a>; 2] {
        let (mode, host) = (self.cluster.spec.tls.client, self.names.host(&self.cluster.service_name()));
        [(self.names.client_secret(), None), (self.names.root_secret(), Some("root"))].map(|(name, common_name)| {
            let mut recipe = self.recipe(name.clone(), self.owned(&name), authorities);
            recipe.texts.insert("endpoint", format!("{}://{host}:{}", mode.scheme(), names::CLIENT_PORT));
            recipe.texts.insert("host", host.clone());
            recipe.texts.insert("port", names::CLIENT_PORT.to_string());
            let ca = authorities.client.as_ref().filter(|_| mode == ClientTls::Mutual);
            recipe.leaves.extend(ca.map(|ca| ("tls", ca, Subject { common_name, hosts: Vec::new() })));
            recipe
        })
    }

    fn server_hosts(&self, ordinal: Ordinal) -> Vec<String> {
        let (member, spec, here) = (self.names.member(ordinal), &self.cluster.spec, &self.names.namespace);
        let mut services = vec![(member.clone(), here), (self.cluster.service_name(), here)];
        // Loopback is for kubectl port-forward.
        let mut hosts: Vec<_> = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
        hosts.extend(spec.tls.extra_names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()));
        if let Some(publish) = &spec.publish {
            // SRV records name each member under the published name.
            let with_member = |name: String| [format!("{member}.{name}"), name];
            hosts.extend(publish.dns_name().into_iter().flat_map(with_member));
            for namespace in publish.clusters.iter().filter_map(|remote| remote.namespace.as_ref()).chain([here]) {
                services
                    .extend(publish.service.clone().into_iter().flat_map(with_member).map(|name| (name, namespace)));
            }
        }
        for (name, namespace) in services {
            let long = format!("{name}.{namespace}.svc");
            hosts.extend([format!("{name}.{namespace}"), format!("{long}.{}", self.site.cluster_domain), long, name]);
        }
        hosts.sort();
        hosts.dedup();
        hosts
    }
}

impl Recipe<'_> {
    fn intent(&self) -> String {
        let leaves = self
            .leaves
            .iter()
            .map(|(stem, ca, subject)| json!([stem, ca.certificate, subject.common_name, subject.hosts]));
        digest(&json!([leaves.collect::<Vec<_>>(), self.validity.as_secs()]))
    }

    /// When the certificates in `live` are due for renewal: after two thirds of their life, or now if they are wrong.
    pub fn renewal(&self, live: Option<&Secret>) -> Timestamp {
        let live = live.filter(|live| live.annotations().get(names::INTENT_ANNOTATION) == Some(&self.intent()));
        let due = |stem: &str| {
            key(live?, &format!("{stem}.key"))?;
            pki::expiry(key(live?, &format!("{stem}.crt"))?)?.checked_sub(self.validity / 3).ok()
        };
        self.leaves.iter().map(|(stem, ..)| due(stem).unwrap_or(Timestamp::MIN)).min().unwrap_or(Timestamp::MAX)
    }

    pub fn bake(&self, live: Option<&Secret>, now: Timestamp) -> Result<Value, pki::Error> {
        let current = live.filter(|_| now < self.renewal(live));
        let mut data: BTreeMap<_, _> =
            self.texts.iter().map(|(key, text)| (key.to_string(), ByteString(text.clone().into()))).collect();
        for (stem, ca, subject) in &self.leaves {
            let files = [format!("{stem}.crt"), format!("{stem}.key")];
            let contents = match current {
                Some(live) => files.each_ref().map(|file| key(live, file).unwrap_or_default().to_vec()),
                None => ca.issue(subject, self.validity, now).map(|pair| [pair.certificate.into(), pair.key.into()])?,
            };
            data.extend(files.into_iter().zip(contents.map(ByteString)));
        }
        let mut metadata = self.metadata.clone();
        metadata["annotations"] = json!({names::INTENT_ANNOTATION: self.intent()});
        Ok(secret(metadata, data))
    }
}
