//! Running a program as the operator.

use std::io::{self, Read};
use std::path::PathBuf;

use basal_core::Failure;
use basal_core::codemode::MAX_CODE_BYTES;
use basal_core::text::escape_lines;
use basal_runtime::ops::codemode::{ProgramParams, ProgramView, ResultParams, Status};
use basal_runtime::ops::runs::RunParams;

use super::{Exit, Report};
use crate::client::Client;
use crate::io_failure;

#[derive(Debug, clap::Args)]
pub struct Codemode {
    /// JavaScript or TypeScript; - for standard input
    file: PathBuf,
    /// The same key is the same run
    #[arg(long)]
    key: Option<String>,
}

pub async fn run(client: &Client, Codemode { file, key }: Codemode) -> Result<Report, Failure> {
    let doing = format!("read {}", file.display());
    let code = tokio::task::spawn_blocking(|| read(file)).await.map_err(io::Error::other);
    let code = code.flatten().map_err(io_failure(doing))?;
    let ack = Some(false);
    let params = ProgramParams { code, key, ack, ..Default::default() };
    let mut run: ProgramView = client.op("codemode.run", &params).await?;
    let run_id = run.run_id.to_string();
    while !run.status.is_final() {
        let params = ResultParams { run_id: run_id.clone(), wait_ms: None, ack };
        run = client.op("codemode.result", &params).await?;
    }
    let exit = if run.status == Status::Completed { Exit::Done } else { Exit::Failed };
    let report = Report::new(&run, escape_lines(&run.to_string()).into_owned()).exit(exit);
    Ok(Report { delivers: Some(RunParams { run_id }), ..report })
}

/// Reads a little more than a program may be, so that the op can say that it is too long.
fn read(file: PathBuf) -> io::Result<String> {
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(std::fs::File::open(file)?),
    };
    io::read_to_string(source.take(2 * MAX_CODE_BYTES as u64))
}
