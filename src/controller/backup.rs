//! Reconciles an EtcdBackup: starts its Job, and reports what the Job answers.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Scope,
    driver::{Kind, Outcome},
    job, pod_status, schedule,
};
use crate::{
    api::{
        BackupSpec, BackupStatus, ClusterKind, ClusterStatus, EtcdBackup, EtcdCluster, ExternalCluster, Location,
        PodTemplate, Protocol, Role,
        names::CLIENT_PORT,
        work::{self, Order, Save, Saved, Subject},
    },
    health::{Progress, Reason},
    monitor::Wake,
    plan::Job,
    platform::Failure,
    render::{self, job::Worker},
};

/// What a backup needs to know of either kind of cluster.
struct Target {
    status: ClusterStatus,
    settings: Option<BackupSpec>,
    endpoints: Vec<String>,
    credentials: Option<String>,
    server_name: Option<String>,
    members: PodTemplate,
}

impl Kind for EtcdBackup {
    const WATCH: &'static str = "etcdbackups";
    type Status = BackupStatus;
    /// Whether its Job is to be deleted once the status is stored. A Pod that stays keeps its claim from going.
    type Memory = bool;

    fn status(&self) -> Option<&BackupStatus> {
        self.status.as_ref()
    }

    fn remember(&self, _: &Scope, _: Wake) -> bool {
        false
    }

    async fn reconcile(&self, tidy: &mut bool, before: &BackupStatus, scope: &Scope) -> Outcome<BackupStatus> {
        if before.task.finished_at.is_some() {
            if std::mem::take(tidy) {
                // If this fails, the Job's own time to live ends it.
                let _ = job::delete(scope, &self.names().namespace, &self.job_name()).await;
            }
            return Outcome { status: None, again: None };
        }
        let (mut status, now) = (before.clone(), Timestamp::now());
        let (progress, over) =
            self.advance(&mut status, tidy, scope).await.unwrap_or_else(|why| (why.progress(), false));
        status.task = progress.of_task(over, self.metadata.generation.unwrap_or_default(), &before.task, now);
        let again = (pod_status::age(self, now) / 20).clamp(Duration::from_millis(250), Duration::from_secs(30));
        Outcome { status: Some(status), again: Some(again) }
    }
}

impl EtcdBackup {
    fn job_name(&self) -> String {
        render::job::name(&self.name_any(), &self.uid().unwrap_or_default())
    }

    /// Also says whether it is over.
    async fn advance(
        &self,
        status: &mut BackupStatus,
        tidy: &mut bool,
        scope: &Scope,
    ) -> Result<(Progress, bool), Failure> {
        let name = self.job_name();
        let running = |cause: Option<String>| {
            let message = format!("Job {name} is taking the snapshot. {}", cause.unwrap_or_default());
            (Progress::Progressing(Reason::new("Running", message.trim_end())), false)
        };
        let job = job::inspect(scope, &self.names().namespace, &name).await?;
        *tidy = matches!(job, Job::Stuck(_) | Job::Blocked(_) | Job::Over(Ok(_)));
        Ok(match job {
            Job::Absent => self.start(status, scope).await.map(|()| running(None))?,
            Job::Running(cause) => running(cause),
            Job::Stuck(flaw) | Job::Blocked(flaw) | Job::Over(Err(flaw)) => (Progress::Stalled((&flaw).into()), true),
            Job::Over(Ok(Saved { manifest, file, pruned })) => {
                schedule::forget(scope, self, &pruned).await?;
                let message = format!("Revision {} is in {file}, and its checksum held.", manifest.revision);
                *status = BackupStatus {
                    location: Some(file.to_string()),
                    file: Some(file),
                    image: Some(scope.site.image.clone()),
                    size: Some(manifest.size),
                    revision: Some(manifest.revision),
                    checksum: Some(manifest.sha256),
                    version: Some(manifest.version),
                    cluster_id: Some(manifest.cluster_id),
                    duration: Some(format!("{:.2}s", manifest.milliseconds as f64 / 1000.0)),
                    ..status.clone()
                };
                (Progress::Resting(Reason::new("Saved", message)), true)
            }
        })
    }

    async fn start(&self, status: &mut BackupStatus, scope: &Scope) -> Result<(), Failure> {
        let (names, target) = (self.names(), self.target(scope).await?);
        let settings = target.settings.as_ref();
        let nowhere =
            || Reason::new("NoLocation", "Neither this backup's spec.to nor the cluster's spec.backup is set.");
        let to = self.spec.to.as_ref().or(settings.map(|settings| &settings.to));
        let to = to.ok_or_else(|| Failure::Lasting(nowhere()))?;
        if !target.status.is_available() {
            let why = Reason::new("AwaitingCluster", format!("Waiting for {} to be Available.", names.cluster));
            return Err(Failure::NotYet(why));
        }
        let file = status.file.get_or_insert_with(|| self.file_under(to)).clone();
        status.location = Some(file.to_string());
        let order = Order::Save(Box::new(Save {
            subject: Subject {
                namespace: names.namespace.clone(),
                cluster: names.cluster.clone(),
                backup: self.name_any(),
            },
            cluster_id: target.status.cluster_id,
            endpoints: target.endpoints,
            server_name: target.server_name,
            file: file.clone(),
            prune: settings
                .map(|settings| schedule::expired(scope, self, settings, target.status.cluster_id))
                .unwrap_or_default(),
        }));
        let mut worker = Worker::new(&names, (&scope.site.image, scope.site.assigned_user), &order);
        worker.store(&file, false);
        target.credentials.iter().for_each(|secret| worker.secret(work::CREDENTIALS_MOUNT, secret));
        worker.pull_like(&target.members);
        worker.customise(settings.map(|settings| &settings.pod_template));
        scope.objects.create(&worker.backup_job(&names, &self.job_name(), render::owner(self))).await
    }

    /// The same for every try, and another for a backup that is made again under this name.
    pub(super) fn file_under(&self, folder: &Location) -> Location {
        let (names, made) = (self.names(), self.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |made| made.0));
        let (time, name) = (made.strftime("%Y%m%dT%H%M%SZ"), self.job_name());
        folder.join(&format!("{}/{}/{time}-{name}.db", names.namespace, names.cluster))
    }

    async fn target(&self, scope: &Scope) -> Result<Target, Failure> {
        let names = self.names();
        if self.spec.cluster.kind == ClusterKind::EtcdCluster {
            let EtcdCluster { spec, status, .. } = scope.cluster(&names).await?;
            let endpoint = |name: &str| format!("{}://{}:{CLIENT_PORT}", spec.tls.client.scheme(), names.host(name));
            let status = status.unwrap_or_default();
            let sound = status.members.iter().filter(|member| member.reason.as_deref() != Some("Diverged"));
            let endpoints = sound.map(|member| endpoint(&member.name)).collect();
            let credentials = Some(names.root_secret());
            return Ok(Target {
                status,
                settings: spec.backup,
                endpoints,
                credentials,
                server_name: None,
                members: spec.pod_template,
            });
        }
        let ExternalCluster { spec, status, .. } = scope.cluster(&names).await?;
        if spec.protocol != Protocol::Etcd {
            return Err(Failure::Lasting(Reason::new("InvalidSpec", "Only etcd can be backed up, and this is PD.")));
        }
        let status = status.unwrap_or_default();
        let mut voters: Vec<_> = status.members.iter().filter(|member| member.role != Some(Role::Learner)).collect();
        voters.sort_by_key(|member| member.reason.is_some());
        let endpoints = voters.iter().filter_map(|member| member.endpoint.clone()).take(7).collect();
        Ok(Target {
            status,
            settings: spec.backup,
            endpoints,
            credentials: spec.credentials_secret,
            members: PodTemplate::default(),
            server_name: spec.server_name,
        })
    }
}
