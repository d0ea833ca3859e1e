//! `runs --follow`: a line for each run whenever it is seen in a new state.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use basal_core::{Failure, Json, RunId, RunState};
use basal_runtime::ops::runs::{ListParams, RunParams};
use basal_runtime::ops::upkeep::{Pulse, PulseParams};
use basal_runtime::views::RunView;

use super::{Report, args, show};
use crate::client::Client;

const PAGE: u32 = 200;
/// So that watching a busy store costs it little.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn follow(client: &Client, args: args::Runs, json: bool) -> Result<Report, Failure> {
    let mut unfinished: BTreeMap<RunId, RunState> = BTreeMap::new();
    let (mut newest, mut since): (Option<RunId>, _) = (None, None);
    loop {
        let Pulse { pulse, .. } = client.op("store.pulse", &PulseParams { since }).await?;
        let limit = if since.is_some() { Some(PAGE) } else { args.limit };
        let mut params = ListParams { flow_id: args.flow.clone(), limit, ..Default::default() };
        let mut runs = BTreeMap::new();
        loop {
            let page: Vec<RunView> = client.op("run.list", &params).await?;
            params.before = page.last().map(|run| run.run_id);
            runs.extend(page.into_iter().map(|run| (run.run_id, run)));
            if since.is_none() || params.before <= newest {
                break;
            }
        }
        for id in unfinished.keys().filter(|id| !runs.contains_key(id)).copied().collect::<Vec<_>>()
        {
            let run: RunView = client.op("run.show", &RunParams { run_id: id.to_string() }).await?;
            runs.insert(
                id,
                RunView { calls: None, logs: None, timeline: None, trigger: None, ..run },
            );
        }

        for (id, run) in runs {
            let is_news = unfinished.remove(&id).map_or(Some(id) > newest, |was| was != run.state);
            unfinished.extend((!run.state.has_ended()).then_some((id, run.state)));
            newest = newest.max(Some(id));
            if is_news && args.state.is_none_or(|state| state == run.state) {
                let line = if json {
                    Json::of(&run).text().replace('\n', " ")
                } else {
                    show::run_row(&run).join("  ")
                };
                let print = move || writeln!(io::stdout().lock(), "{line}");
                if !matches!(tokio::task::spawn_blocking(print).await, Ok(Ok(()))) {
                    return Ok(Report::new(&(), String::new()));
                }
            }
        }
        since = Some(pulse);
        tokio::time::sleep(PAUSE).await;
    }
}
