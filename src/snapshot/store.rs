//! One file in a claim, S3, GCS or Azure.

use std::{
    collections::BTreeMap, error::Error, io, iter::successors, ops::Range, path::PathBuf, sync::Arc, time::Duration,
};

use futures::TryStreamExt;
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path,
};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{
    api::{
        Location,
        work::{CLAIM_MOUNT, Cause, Flaw, STORE_SECRET_MOUNT},
    },
    pki,
};

type Settings = BTreeMap<String, String>;

/// What the providers' own tools call a setting, and what object_store does.
const ALIASES: [(&str, &str); 2] =
    [("azure_storage_account", "azure_storage_account_name"), ("azure_storage_key", "azure_storage_account_key")];

/// By scheme: a hint, and words of which one is in the name of any setting that says who we are.
const IDENTITIES: [(&str, &str, &[&str]); 3] = [
    (
        "s3",
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        &["aws_access_key_id", "aws_role_arn", "aws_container_", "aws_skip_"],
    ),
    (
        "gs",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        &["google_service_account", "google_application_", "google_bearer_", "google_skip_"],
    ),
    (
        "az",
        "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN",
        &["_account_key", "_access_key", "azure_storage_sas_", "client_id"],
    ),
];

#[derive(Clone)]
pub struct Place {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
    /// Where it is, if it is a file here.
    pub local: Option<PathBuf>,
    name: String,
}

impl Place {
    pub fn open(location: &Location) -> Result<Self, Flaw> {
        let (key, name) = (location.key(), location.to_string());
        let Some((scheme, bucket)) = location.bucket() else {
            return Ok(Self { name, ..Self::within(CLAIM_MOUNT, &key)? });
        };
        let secret = super::secret_at(STORE_SECRET_MOUNT);
        let settings = settings(std::env::vars(), &secret);
        // Or the library would ask the node for its identity, and a misspelt key would show as a timeout.
        let says_who = |words: &[&str]| settings.keys().any(|key| words.iter().any(|word| key.contains(word)));
        if let Some(name) = &location.secret
            && let Some((_, hint, _)) = IDENTITIES.iter().find(|(of, _, words)| *of == scheme && !says_who(words))
        {
            return Err(Cause::StoreInvalid.because(format!("Secret {name} has no credentials; give it {hint}")));
        }
        let store = remote(&scheme, bucket, &settings, secret.get("ca.crt").map_or(&[], Vec::as_slice));
        Ok(Self { store: store.map_err(invalid)?, path: Path::parse(key).map_err(invalid)?, local: None, name })
    }

    pub fn within(folder: &str, key: &str) -> Result<Self, Flaw> {
        let store = Arc::new(LocalFileSystem::new_with_prefix(folder).map_err(invalid)?.with_fsync(true));
        let local = Some([folder, key].iter().collect());
        Ok(Self { store, path: Path::parse(key).map_err(invalid)?, local, name: key.into() })
    }

    pub async fn size(&self) -> Result<u64, Flaw> {
        Ok(self.store.head(&self.path).await.map_err(|error| self.flaw(&error))?.size)
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Flaw> {
        Ok(self.store.get_range(&self.path, range).await.map_err(|error| self.flaw(&error))?.into())
    }

    pub async fn copy_to(&self, mut out: impl AsyncWrite + Unpin) -> Result<(), Flaw> {
        let mut pieces = self.store.get(&self.path).await.map_err(|error| self.flaw(&error))?.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(|error| self.flaw(&error))? {
            out.write_all(&piece).await.map_err(|error| super::seed::disk(&error))?;
        }
        out.flush().await.map_err(|error| super::seed::disk(&error))
    }

    pub fn flaw(&self, error: &object_store::Error) -> Flaw {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let chain = || successors(Some(error as &dyn Error), |error| (*error).source());
        let kind = chain().find_map(|error| error.downcast_ref::<io::Error>()).map(io::Error::kind);
        let (cause, what) = match (error, kind) {
            (NotFound { .. }, _) => (Cause::NotFound, "is not found"),
            (PermissionDenied { .. } | Unauthenticated { .. }, _) | (_, Some(io::ErrorKind::PermissionDenied)) => {
                (Cause::AccessDenied, "is denied to these credentials")
            }
            (_, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) => (Cause::StoreFull, "does not fit"),
            _ => (Cause::StoreFailed, "cannot be reached"),
        };
        // A URL's query may hold a signature.
        let words = chain().last().map(ToString::to_string).unwrap_or_default();
        let words: Vec<_> =
            words.split_whitespace().map(|word| if word.contains("sig=") { "…" } else { word }).collect();
        cause.because(format!("{} {what}: {}", self.name, words.join(" ")))
    }
}

fn invalid(error: impl Error) -> Flaw {
    Cause::StoreInvalid.because(error)
}

/// The Secret's keys override the environment, where a webhook puts a workload's identity.
fn settings(variables: impl Iterator<Item = (String, String)>, secret: &BTreeMap<String, Vec<u8>>) -> Settings {
    let keys = secret.iter().map(|(key, value)| (key.clone(), String::from_utf8_lossy(value).into_owned()));
    let setting = |(key, value): (String, String)| {
        let key = key.to_ascii_lowercase();
        let key = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, known)| (*known).into());
        let value = value.trim();
        let is_url = key.contains("endpoint") && !key.contains("use_");
        let scheme = if is_url && !value.contains("://") { "https://" } else { "" };
        let value = format!("{scheme}{}", if is_url { value.trim_end_matches('/') } else { value });
        (key, value)
    };
    variables.chain(keys).filter(|(_, value)| !value.trim().is_empty()).map(setting).collect()
}

fn remote(scheme: &str, bucket: &str, settings: &Settings, ca: &[u8]) -> object_store::Result<Arc<dyn ObjectStore>> {
    pki::install_provider();
    let options = ClientOptions::new()
        .with_timeout_disabled()
        .with_read_timeout(Duration::from_mins(2))
        // Only an endpoint that the user wrote with http:// is plain.
        .with_allow_http(true);
    let options = Certificate::from_pem_bundle(ca)?.into_iter().fold(options, ClientOptions::with_root_certificate);
    let retry = RetryConfig { max_retries: 4, ..RetryConfig::default() };
    macro_rules! build {
        ($builder:expr, $prefix:literal) => {{
            let own = settings.iter().filter(|(key, _)| key.starts_with($prefix));
            let known = own.filter_map(|(key, value)| Some((key.parse().ok()?, value)));
            let builder = $builder.with_client_options(options).with_retry(retry);
            Arc::new(known.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?)
        }};
    }
    Ok(match scheme {
        "s3" => build!(AmazonS3Builder::new().with_bucket_name(bucket), "aws_"),
        "gs" => build!(GoogleCloudStorageBuilder::new().with_bucket_name(bucket), "google_"),
        _ => build!(MicrosoftAzureBuilder::new().with_container_name(bucket), "azure_"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_as_people_type_them() {
        let secret = [
            ("AWS_ACCESS_KEY_ID", "id\r\n"),
            ("aws_endpoint_url", "minio.example.com:9000/"),
            ("AZURE_STORAGE_KEY", "a/b==\n"),
            ("AWS_REGION", ""),
        ];
        let secret = secret.map(|(key, value)| (key.into(), value.into())).into();
        let settings = settings([("AWS_ACCESS_KEY_ID".into(), "other".into())].into_iter(), &secret);
        let clean = [
            ("aws_access_key_id", "id"),
            ("aws_endpoint_url", "https://minio.example.com:9000"),
            ("azure_storage_account_key", "a/b=="),
        ];
        assert_eq!(settings, clean.map(|(key, value)| (key.into(), value.into())).into());
    }
}
