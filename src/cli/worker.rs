//! `quorate worker`, which Jobs run. The operator reads the answer from the container's termination message.

use std::{fs, process::ExitCode};

use serde_json::json;
use tower::BoxError;

use super::{Logging, termination};
use crate::{
    api::work::{GIVE_UP, Order},
    snapshot,
};

#[derive(clap::Args)]
pub struct Options {
    /// What to do, as JSON.
    order: String,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(options: Options) -> Result<ExitCode, BoxError> {
    options.logging.start();
    let order: Order = serde_json::from_str(&options.order)?;
    let (answer, code) = match snapshot::work(order, termination()?).await {
        Ok(answer) => (answer, 0),
        Err(flaw) => {
            eprintln!("error: {flaw}");
            (json!(flaw), if flaw.cause.may_pass() { 1 } else { GIVE_UP })
        }
    };
    fs::write("/dev/termination-log", answer.to_string())?;
    Ok(code.into())
}
