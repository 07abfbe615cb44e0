//! The Services, Secrets and disruption budget that a cluster needs, and the changes that would make them so.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::snapshot::Snapshot;
use crate::{
    api::{ClientTls, names},
    controller::cache::ByName,
    health::Reason,
    pki::{Authority, Pair},
    plan::Record,
    platform::drift::Change,
    platform::objects::Failure,
    render::{
        Renderer,
        secrets::{self, Authorities},
    },
};

#[derive(Default)]
pub struct Fixtures {
    pub changes: Vec<Change>,
    /// Why certificates cannot be issued.
    pub trouble: Option<Failure>,
    pub next_renewal: Option<Timestamp>,
}

/// The CAs as last seen. Members trust them until they restart, so one that is deleted is put back, not made anew.
#[derive(Default)]
pub struct Keyring(BTreeMap<String, Arc<Secret>>);

pub struct Inputs<'a> {
    pub render: &'a Renderer<'a>,
    pub record: &'a Record,
    pub snapshot: &'a Snapshot,
    /// The user's CA, if the spec names one.
    pub own_ca: Option<&'a Result<Arc<Secret>, Failure>>,
    pub now: Timestamp,
}

impl Fixtures {
    pub fn is_due(&self) -> bool {
        !self.changes.is_empty() || self.trouble.is_some()
    }

    pub fn plan(inputs: &Inputs, keyring: &mut Keyring) -> Self {
        let mut fixtures = Self::default();
        fixtures.trouble = fixtures.certificates(inputs, keyring).err();
        if !inputs.render.cluster.spec.paused {
            fixtures.routes(inputs);
        }
        fixtures
    }

    fn want(&mut self, wanted: Value, live: &ByName<impl Serialize>) {
        let live = wanted["metadata"]["name"].as_str().and_then(|name| live.get(name)).map(|live| json!(live));
        self.changes.extend(Change::between(wanted, live.as_ref()));
    }

    fn discard<K: Serialize + ResourceExt>(&mut self, live: &ByName<K>, unwanted: impl Fn(&K) -> bool) {
        let unwanted = live.values().filter(|object| object.meta().deletion_timestamp.is_none() && unwanted(object));
        self.changes.extend(unwanted.map(|object| Change::Delete(json!(object))));
    }

    fn routes(&mut self, Inputs { render, record, snapshot, .. }: &Inputs) {
        for ordinal in record.seats.keys() {
            self.want(render.member_service(*ordinal, record.is_founded()), &snapshot.services);
        }
        self.want(render.client_service(), &snapshot.services);
        match record.min_available(render.cluster.spec.replicas as usize) {
            Some(least) => self.want(render.budget(least), &snapshot.budgets),
            None => self.discard(&snapshot.budgets, |_| true),
        }
        let former = |labels: &BTreeMap<String, String>| {
            let ordinal = labels.get(names::MEMBER_LABEL).and_then(|member| render.names.ordinal(member));
            ordinal.is_some_and(|ordinal| !record.seats.contains_key(&ordinal))
        };
        self.discard(&snapshot.services, |service| former(service.labels()));
        self.discard(&snapshot.secrets, |secret| former(secret.labels()));
    }

    fn certificates(&mut self, inputs: &Inputs, keyring: &mut Keyring) -> Result<(), Failure> {
        let Inputs { render, record, snapshot, own_ca, now } = inputs;
        let peer = self.authority(render.names.peer_ca(), inputs, keyring)?;
        let client = match own_ca {
            _ if render.cluster.spec.tls.client == ClientTls::Plain => Some(None),
            Some(secret) => Some(Some(load(&**secret.as_ref().map_err(Clone::clone)?)?)),
            None => self.authority(render.names.client_ca(), inputs, keyring)?.map(Some),
        };
        // Nothing is signed by a CA until that CA is safely stored.
        let (Some(peer), Some(client)) = (peer, client) else { return Ok(()) };
        let authorities = Authorities { client, peer };
        let members = record.seats.keys().map(|ordinal| render.member_recipe(*ordinal, &authorities));
        for recipe in members.chain(render.client_recipes(&authorities)) {
            let live = snapshot.secrets.get(&recipe.name).map(Arc::as_ref);
            self.next_renewal = self.next_renewal.into_iter().chain([recipe.renewal(live)]).min();
            self.want(recipe.bake(live, *now).map_err(|error| invalid(&recipe.name, &error))?, &snapshot.secrets);
        }
        Ok(())
    }

    fn authority(
        &mut self,
        name: String,
        inputs: &Inputs,
        keyring: &mut Keyring,
    ) -> Result<Option<Authority>, Failure> {
        if let Some(live) = inputs.snapshot.secrets.get(&name) {
            let authority = load(live)?;
            keyring.0.insert(name, live.clone());
            return Ok(Some(authority));
        }
        let text = |secret, key| String::from_utf8_lossy(secrets::key(secret, key).unwrap_or_default()).into_owned();
        let pair = match keyring.0.get(&name) {
            Some(known) => Pair { certificate: text(known, "tls.crt"), key: text(known, "tls.key") },
            None if inputs.snapshot.pods.is_empty() => {
                Authority::generate(&name, inputs.now).map_err(|error| invalid(&name, &error))?
            }
            None => {
                let message = format!(
                    "Secret {name} is gone, and running members trust only the CA that it held. Restore it; or set spec.paused, delete every member's Pod and unset it, to have a new CA made."
                );
                return Err(Failure::Lasting(Reason::new("AuthorityLost", message)));
            }
        };
        self.changes.push(Change::Create(inputs.render.authority_secret(&name, &pair)));
        Ok(None)
    }
}

fn load(secret: &Secret) -> Result<Authority, Failure> {
    let key = |name| secrets::key(secret, name).unwrap_or_default();
    Authority::load(key("tls.crt"), key("tls.key")).map_err(|error| invalid(&secret.name_any(), &error))
}

fn invalid(name: &str, error: &crate::pki::Error) -> Failure {
    Failure::Lasting(Reason::new("SecretInvalid", format!("Secret {name} cannot be used: {error}.")))
}
