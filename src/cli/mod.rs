//! The command line.

mod gateway;
mod operator;
mod plugin;
mod worker;

use std::{
    ffi::OsStr,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, Parser, Subcommand, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{api::crds, platform::api};

/// Runs etcd clusters on Kubernetes, and watches etcd and TiDB PD clusters that run elsewhere.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator. The Helm chart does this.
    Operator(operator::Options),
    /// Proxy TCP connections to the members of an etcd cluster that are proved healthy. It needs no Kubernetes.
    Gateway(gateway::Options),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`.
    Crds {
        /// Print only this one, such as etcdclusters.
        plural: Option<String>,
    },
    #[command(hide = true)]
    Worker(worker::Options),
}

#[derive(Args)]
struct Logging {
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
    /// One of error, warn, info, debug.
    #[arg(long, default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    fn start(&self) {
        // kube logs a reply that it cannot decode, which could be a Secret, so libraries may log only errors.
        let filter = Targets::new().with_default(LevelFilter::ERROR).with_target("quorate", self.log_level);
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let work = async {
        match program.file_stem().and_then(OsStr::to_str) {
            Some("kubectl-quorate") => plugin::run().await,
            Some("kubectl_complete-quorate") => plugin::complete(std::env::args().skip(1).collect()).await,
            _ => run(Cli::parse().command).await,
        }
    };
    // One thread is enough for thousands of clusters, and the cheapest in memory and wake-ups.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(BoxError::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(code) => code,
        // As after `| head`.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", api::cause(&*error));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<ExitCode, BoxError> {
    // Each member and each client is a connection, and containerd 2 and systemd start a program with room for 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    match command {
        Command::Operator(options) => operator::run(options).await?,
        Command::Gateway(options) => gateway::run(options).await?,
        Command::Crds { plural } => print_crds(plural.as_deref())?,
        Command::Worker(options) => return worker::run(options).await,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_crds(plural: Option<&str>) -> Result<(), BoxError> {
    let mut chosen = crds::all();
    chosen.retain(|crd| plural.is_none_or(|plural| crd["spec"]["names"]["plural"] == plural));
    if chosen.is_empty() {
        return Err("there is no such resource; leave the name out to see them all".into());
    }
    for crd in chosen {
        write!(io::stdout(), "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(())
}

/// Ends on SIGTERM or SIGINT, which are caught from this call on.
fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
