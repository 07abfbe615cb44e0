//! Fills a new member's volume from a snapshot, or from a survivor's database. It runs in the etcd image, so the
//! data is written by the `etcdutl` of the version that will open it. The data directory appears whole or not at all.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use tokio::process::Command;

use super::{bolt, store::Place};
use crate::api::work::{Cause, DATA_MOUNT, Flaw, REVISION_BUMP, SURVIVOR_MOUNT, Seed, SnapshotAuth};

const DATABASE: &str = "data/member/snap/db";

pub fn disk(error: &io::Error) -> Flaw {
    let cause = if error.kind() == io::ErrorKind::StorageFull { Cause::VolumeTooSmall } else { Cause::JobFailed };
    cause.because(format!("Writing to the new volume: {error}"))
}

pub async fn run(order: &Seed) -> Result<i64, Flaw> {
    let disk = |error| disk(&error);
    let volume = Path::new(DATA_MOUNT);
    let (data, scratch, receipt) = (volume.join("data"), volume.join("restoring"), volume.join("restored-revision"));
    // The Pod of an earlier try may still be stopping.
    let folder = File::open(volume).map_err(disk)?;
    folder.lock().map_err(disk)?;
    if data.exists() {
        let revision = fs::read_to_string(&receipt).ok().and_then(|text| text.parse().ok());
        return revision.ok_or_else(|| Cause::JobBlocked.because("The new volume already holds someone's etcd data"));
    }
    let source = order.file.as_ref().map_or_else(|| Place::within(SURVIVOR_MOUNT, DATABASE), Place::open)?;
    let facts = bolt::facts(&source).await?;
    admit(order, &facts)?;

    let _ = fs::remove_dir_all(&scratch);
    fs::create_dir(&scratch).map_err(disk)?;
    let snapshot = source.local.clone().unwrap_or_else(|| scratch.join("snapshot.db"));
    if source.local.is_none() {
        source.copy_to(tokio::fs::File::create(&snapshot).await.map_err(disk)?).await?;
    }
    etcdutl(order, &snapshot, &scratch.join("data"), facts.revision).await?;

    let restored = bolt::facts(&Place::within(&scratch.to_string_lossy(), DATABASE)?).await?;
    let database = File::options().write(true).open(scratch.join(DATABASE)).map_err(disk)?;
    if let Some(flag) = restored.auth_flag.filter(|_| order.auth == SnapshotAuth::Reset) {
        database.write_all_at(&[0], flag).map_err(disk)?;
    }
    let commit = || {
        database.sync_all()?;
        fs::write(&receipt, facts.revision.to_string())?;
        File::open(&receipt)?.sync_all()?;
        fs::rename(scratch.join("data"), &data)?;
        folder.sync_all()?;
        fs::remove_dir_all(&scratch)
    };
    commit().map(|()| facts.revision).map_err(disk)
}

fn admit(order: &Seed, facts: &bolt::Facts) -> Result<(), Flaw> {
    if facts.minor > order.minor {
        let message =
            format!("The data is from etcd 3.{}, which 3.{} cannot open. Raise spec.version", facts.minor, order.minor);
        Err(Cause::SnapshotTooNew.because(message))
    // A cluster that hit its quota is a little over it, and must still be able to come back.
    } else if facts.size > order.quota + order.quota / 8 {
        let message = format!(
            "The data takes {} MiB, and etcd's quota would be {} MiB. Raise spec.storage.size; if spec.config sets quota-backend-bytes, raise that",
            facts.size >> 20,
            order.quota >> 20
        );
        Err(Cause::VolumeTooSmall.because(message))
    } else if facts.auth_flag.is_some() && order.auth == SnapshotAuth::Refuse {
        Err(Cause::AuthRequired.because("The data has auth on. Set spec.auth, and root is given that password"))
    } else {
        Ok(())
    }
}

/// It checks the snapshot's hash. A survivor's database has none.
async fn etcdutl(order: &Seed, snapshot: &Path, data: &Path, revision: i64) -> Result<(), Flaw> {
    let bump = (order.floor - revision).max(0) + REVISION_BUMP;
    let mut command = Command::new("etcdutl");
    command.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(data).args([
        format!("--name={}", order.member),
        format!("--initial-cluster={}={}", order.member, order.peer_url),
        format!("--initial-advertise-peer-urls={}", order.peer_url),
        format!("--initial-cluster-token={}", order.token),
        format!("--bump-revision={bump}"),
        "--mark-compacted".into(),
        format!("--skip-hash-check={}", order.file.is_none()),
    ]);
    let output = command.kill_on_drop(true).output().await;
    let output = output
        .map_err(|error| Cause::JobBlocked.because(format!("The etcd image's etcdutl cannot be run: {error}")))?;
    let log = String::from_utf8_lossy(&output.stderr);
    let words = log.lines().find(|line| line.starts_with("Error: ") || line.starts_with("panic: ")).unwrap_or_default();
    match output.status.code() {
        Some(0) => Ok(()),
        None => Err(Cause::JobFailed.because(format!("etcdutl was stopped ({})", output.status))),
        _ if log.contains("no space left") => Err(disk(&io::ErrorKind::StorageFull.into())),
        _ if words.contains("sha256") || words.contains("hash") => {
            Err(Cause::SnapshotCorrupt
                .because("The file does not end with its own SHA-256: it is truncated or damaged"))
        }
        _ => Err(Cause::SnapshotCorrupt.because(format!("etcdutl cannot restore the data. {words}"))),
    }
}
