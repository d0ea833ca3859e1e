//! What the real daemon costs with many flows and waiting runs: memory, wake-ups, a restart, and
//! each verb. Linux only, and as root, since a worker's memory is hidden from anyone else.

#[path = "../engine/rig.rs"]
#[allow(dead_code)]
mod rig;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::task::{JoinSet, LocalSet};

use rig::Rig;

const RUNS_PER_FLOW: u64 = 1_000;

fn main() {
    if std::env::args_os().len() == 1 {
        basal_worker::serve(basal_module::VERSION);
    }
    let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("ck-basal");
    assert!(program.exists(), "first run `cargo build --release -p basal-module`");

    for (flows, runs) in [(0, 0), (1_000, 10_000), (10_000, 100_000)] {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        LocalSet::new().block_on(&runtime, fill(home.path(), flows, runs));
        let basal = Basal { program: program.clone(), home: home.path().to_owned() };
        println!("{flows} scheduled flows, {runs} waiting runs");
        basal.measure(flows > 0);
    }
}

async fn fill(home: &Path, flows: u64, runs: u64) {
    let rig = Rc::new(Rig::start(home));
    let each = async |count, work: fn(u64) -> (Value, Option<&'static str>)| {
        for start in (0..count).step_by(500) {
            let mut tasks = JoinSet::new();
            for (params, script) in (start..count.min(start + 500)).map(work) {
                let rig = rig.clone();
                tasks.spawn_local(async move {
                    match script {
                        Some(script) => rig.deploy(params, script).await,
                        None => drop(rig.op("flow.trigger", params).await),
                    }
                });
            }
            tasks.join_all().await;
        }
    };
    each(flows, |n| {
        let schedule = json!({"cron": format!("{} 3 29 2 *", n % 60), "tz": "Europe/Zurich"});
        (json!({"id": format!("s{n}"), "trigger": {"schedule": schedule}}), Some("return 1;"))
    })
    .await;
    each(runs / RUNS_PER_FLOW, |n| {
        let fields = json!({
            "id": format!("w{n}"), "waits": [{"module": "m", "name": "n"}], "deadline": "30d",
            "concurrency": RUNS_PER_FLOW, "limits": {"runs_per_minute": RUNS_PER_FLOW},
        });
        (
            fields,
            Some("await waitForEvent({ module: 'm', name: 'n', match: trigger, timeout: '20d' });"),
        )
    })
    .await;
    each(runs, |n| {
        (
            json!({"flow_id": format!("w{}", n / RUNS_PER_FLOW), "trigger": {"id": n.to_string()}}),
            None,
        )
    })
    .await;
    while rig.op("run.list", json!({"state": "running", "limit": 1})).await != json!([]) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Rc::into_inner(rig).unwrap().stop().await;
}

struct Basal {
    program: PathBuf,
    home: PathBuf,
}

impl Basal {
    fn measure(&self, times_verbs: bool) {
        let mut first = self.serve();
        first.kill().and_then(|()| first.wait()).unwrap();
        let began = Instant::now();
        let mut daemon = self.serve();
        let run = self.call(&["runs", "--limit", "1"])[0]["run_id"].clone();
        println!("  restart after SIGKILL, to the first answer: {:.0?}", began.elapsed());

        std::thread::sleep(Duration::from_secs(12));
        let wake_ups = || sum(daemon.id(), "task/*/status", "voluntary_ctxt_switches:");
        let before = wake_ups();
        std::thread::sleep(Duration::from_secs(10));
        let (woken, pss) = (wake_ups() - before, sum(daemon.id(), "smaps_rollup", "Pss:"));
        println!(
            "  idle: {:.1} MiB with its workers, {woken} wake-ups in 10 s",
            pss as f64 / 1024.0
        );

        let run = run.as_str().unwrap_or_default();
        for verb in [
            "list",
            "health",
            "cards",
            "runs",
            "runs --flow w1",
            "runs --state waiting",
            "runs --state failed",
            &format!("show {run}"),
            "next s1",
            "kv list s1",
            "inbox me",
            "emit m n --key N --header id=N",
            "trigger s1 --wait",
            "disable s2",
            "verify",
        ]
        .into_iter()
        .filter(|_| times_verbs)
        {
            let time = |n: u32| {
                let (began, verb) = (Instant::now(), verb.replace('N', &n.to_string()));
                self.call(&verb.split(' ').collect::<Vec<_>>());
                began.elapsed()
            };
            println!(
                "  {:<32.32} {:.1?}",
                verb.replace(run, "RUN"),
                (0..5).map(time).min().unwrap()
            );
        }
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--home").arg(&self.home).arg("--json").args(args).stderr(Stdio::null());
        command
    }

    fn serve(&self) -> Child {
        let mut serve = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        let mut child = serve.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }

    fn call(&self, args: &[&str]) -> Value {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {output:?}");
        if args[0] == "runs" {
            serde_json::from_slice(&output.stdout).unwrap()
        } else {
            Value::Null
        }
    }
}

/// Adds up one field of a file under `/proc`, over a process and its children.
fn sum(process: u32, file: &str, field: &str) -> u64 {
    let tasks = fs::read_dir(format!("/proc/{process}/task")).unwrap().map(|it| it.unwrap().path());
    let tasks: Vec<PathBuf> = tasks.collect();
    let files = match file.strip_prefix("task/*/") {
        Some(name) => tasks.iter().map(|task| task.join(name)).collect(),
        None => vec![PathBuf::from(format!("/proc/{process}/{file}"))],
    };
    let own = files.iter().map(|path| {
        let text = fs::read_to_string(path).expect("only root can read a worker's memory");
        let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    });
    let children: String =
        tasks.iter().map(|task| fs::read_to_string(task.join("children")).unwrap()).collect();
    own.chain(children.split_whitespace().map(|child| sum(child.parse().unwrap(), file, field)))
        .sum()
}
