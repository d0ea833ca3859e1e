//! Flows as data, and the script and manifest that each stands for.
//!
//! Every call is named `FLOW/VERSION/TRIGGER/SITE`, where the site is its statement and the turns of
//! the loops around it. So a host can tell a repeat from a new call without trusting basal.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan::is_default;
use crate::trigger::{MODULE, On, Topic, name_in_script};

/// The agent that gets every digest.
pub const AGENT: &str = "ops";

/// The header in which a PUT carries its key.
pub const KEY_HEADER: &str = "idempotency-key";

/// A host that is down for good.
pub const DEAD_ORIGIN: &str = "http://dead.test";

/// The sleep of a [`Statement::Poll`] that makes a new wait each time. One that keeps its wait sleeps a
/// millisecond longer, so that the oracle can tell them apart.
pub const POLL_MS: u64 = 3_001;
/// The key that a poll reads when it gives up.
pub const GAVE_UP: &str = "gave-up";

/// Where a flow's calls go.
#[derive(Debug, Clone, Copy)]
pub struct Places<'a> {
    pub origin: &'a str,
    /// Only for [`Statement::Dead`].
    pub dead_origin: &'a str,
    /// Only for the statements on files.
    pub folder: &'a str,
}

impl<'a> Places<'a> {
    pub const fn at(origin: &'a str) -> Places<'a> {
        Places { origin, dead_origin: DEAD_ORIGIN, folder: "/data" }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flow {
    pub id: String,
    pub version: u32,
    /// Without it, only the operator starts it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Option<On>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    /// Without it the deadline is so far off that it cannot hide a run that is stuck.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline_s: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls_per_run: Option<u32>,
    /// The manifest leaves this method out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: Option<Method>,
    /// Without it, no budget for models is ever reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<Budget>,
    /// The script tries a failed call twice more, and gives each fetch this `retry`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: Option<u32>,
    /// The script chooses the key of each PUT.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_keys: bool,
    /// The script races each PUT against a sleep, and makes it again if the sleep wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_impatient: bool,
    /// Only its instances run, each within a folder of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_template: bool,
    pub script: Vec<Statement>,
}

/// Each is a number of tokens. A token costs a millionth of a dollar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Budget {
    Tokens(u32),
    DollarsPerRun(u32),
    Dollars(u32),
}

/// Each method is granted as another class of call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Method {
    /// A query.
    Get,
    /// A mutation.
    Post,
    /// Keyed.
    Put,
    /// A mutation whose script hears of an unknown outcome.
    Patch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Statement {
    Fetch(Method),
    /// A fetch from the host that is down for good.
    Dead(Method),
    /// An op of a module: a query, or a mutation of either policy. None is keyed, so PUT is denied.
    Tool(Method),
    /// Asks a model.
    Prompt,
    /// The same with a schema, which the first answer does not fit.
    Repair,
    /// An agent loop, whose model calls each tool at once and then stops.
    Agent,
    /// A fetch that no manifest grants.
    Forbidden,
    ReadFile,
    /// Reads within a template's bounds, and outside its instance's folder.
    Stray,
    EndInstance,
    WriteFile,
    /// Adds one to a key that all of the flow's runs share.
    Count,
    /// Deletes that key.
    Reset,
    /// Sets a key of its own, if it is absent.
    Claim,
    Digest,
    Status,
    Log,
    /// Takes note of the time and a random number.
    Stamp,
    Sleep(u64),
    /// Waits for an event, with a pattern for its `repo` if there is one, for so many milliseconds.
    Wait(Topic, Option<String>, u64),
    /// Races a wait for a `done` event against a sleep, up to four times. With `keeps` it races the
    /// same promise each time, and otherwise a new wait.
    Poll {
        keeps: bool,
    },
    /// Asks the operator, and waits for so many milliseconds.
    Ask(u64),
    /// Runs the body under a timer, and clears the timer after it.
    Timed(u64, Vec<Statement>),
    All(Vec<Vec<Statement>>),
    Race(Vec<Vec<Statement>>),
    Any(Vec<Vec<Statement>>),
    Catch(Vec<Statement>),
    /// Starts the body and does not await it.
    Detach(Vec<Statement>),
    Step(Vec<Statement>),
    Loop(u32, Vec<Statement>),
    /// This many copies of the body at once.
    Fan(u32, Vec<Statement>),
    Throw,
    /// Uses up the CPU budget.
    Spin,
    /// Uses up the memory budget.
    Hoard,
    /// Wakes once an hour, for ever.
    Endless,
}

/// A script gets those that it uses. Every body that leaves tells what the script has seen, the
/// time and a random number, so a replay that went another way would send other bytes.
const HELPERS: &[(&str, &str)] = &[
    ("read", r#"async (site) => see(site, (await fs.read(`FOLDER/${name(site)}`)).text)"#),
    (
        "write",
        r#"async (site, text = story()) =>
  see(site, (await persist(() => fs.write(`FOLDER/${name(site)}`, text))).bytes)"#,
    ),
    (
        "send",
        r#"async (site, method, origin = "ORIGIN") => {
  const options = method == "GET" ? {} : { method, body: story()OPTIONS };
  const call = () => net.fetch(`${origin}/${name(site)}`, options);
  see(site, (await persist(call, method == "PUT")).body);
}"#,
    ),
    (
        "tool",
        r#"async (site, op) => {
  const options = op == "GET" ? {} : { body: story() };
  const call = () => ops.call("tools", op, { url: `tool://tools/${name(site)}`, options });
  see(site, (await persist(call)).body);
}"#,
    ),
    (
        "persist",
        r#"async (call, isKeyed) => {
  for (let left = RETRIES; ; left--) {
    try {
      const reply = await (IMPATIENT && isKeyed && left ? Promise.race([call(), sleep(40)]) : call());
      if (!reply) continue;
      if (!left || !isKeyed || reply.status < 400) return reply;
    } catch (error) {
      if (!left || error.data?.code == "outcome_unknown") throw error;
    }
  }
}"#,
    ),
    (
        "prompt",
        r#"async (site, schema) => see(site, (await llm({ prompt: name(site), schema })).text)"#,
    ),
    (
        "delegate",
        r#"async (site) => {
  const tools = ["GET", "POST", "PATCH"].map((op) => ({ module: "tools", op }));
  see(site, (await runAgent({ prompt: name(site), tools })).text);
}"#,
    ),
    ("count", r#"async (site) => see(site, await kv.set("count", (await kv.get("count")) + 1))"#),
    (
        "claim",
        r#"async (site) => see(site, await kv.set(name(site), story(), { ifAbsent: true }))"#,
    ),
    ("digest", r#"(site) => sink.digest("AGENT", { title: name(site), body: story() })"#),
    ("hear", r#"async (site, options) => see(site, (await waitForEvent(options))?.event_key)"#),
    (
        "poll",
        r#"async (site, options, ms, keeps) => {
  const listen = async () => await waitForEvent(options);
  for (let round = 0, wait; round < 4; round++) {
    wait = (keeps && wait) || listen();
    const event = await Promise.race([wait, sleep(ms)]);
    if (event) return see(site, event.event_key);
    await sleep(500);
  }
  await kv.get("GAVE_UP");
}"#,
    ),
    (
        "consult",
        r#"async (site, timeout) =>
  see(site, await ask({ title: name(site), options: ["yes", "no"], timeout }))"#,
    ),
    ("story", r#"() => `${seen.length} ${seen.slice(-3)} ${now()} ${random()}`"#),
    ("name", r#"(site) => `FLOW/${TRIGGER}/${site}`"#),
    ("see", r#"(site, value) => void seen.push(`${site}=${value}`)"#),
];

impl Flow {
    pub fn new(id: &str, script: Vec<Statement>) -> Flow {
        let (on, concurrency, deadline_s, calls_per_run, withheld, budget) = Default::default();
        Flow {
            id: id.into(),
            version: 1,
            on,
            concurrency,
            deadline_s,
            calls_per_run,
            withheld,
            budget,
            retries: None,
            own_keys: false,
            is_impatient: false,
            is_template: false,
            script,
        }
    }

    /// What a plan's steps call it.
    pub fn name(&self) -> String {
        format!("{}@{}", self.id, self.version)
    }

    pub fn is_endless(&self) -> bool {
        self.script.contains(&Statement::Endless)
    }

    /// `flow.js`. It needs a trigger such as `{"id": "t1"}`, and returns `SITE=VALUE` for all that
    /// it saw, in order.
    pub fn source(&self, places: Places) -> String {
        let mut writer = Writer::default();
        writer.block(&self.script);
        let mut text = writer.text + "return seen;\n";
        for (name, source) in HELPERS {
            if text.contains(&format!("{name}(")) {
                text = format!("const {name} = {source};\n{text}");
            }
        }
        let mut options = self.retries.map(|it| format!(", retry: {it}")).unwrap_or_default();
        if self.own_keys {
            options += r#", idempotencyKey: method == "PUT" ? name(site) : null"#;
        }
        format!("// {}\nconst seen = [];\n{text}", self.id)
            .replace("GAVE_UP", GAVE_UP)
            .replace("OPTIONS", &options)
            .replace("IMPATIENT", &self.is_impatient.to_string())
            .replace("RETRIES", if self.retries.is_some() { "2" } else { "0" })
            .replace("TRIGGER", &name_in_script(&self.id))
            .replace("FLOW", &format!("{}/{}", self.id, self.version))
            .replace("AGENT", AGENT)
            .replace("DEAD", places.dead_origin)
            .replace("ORIGIN", places.origin)
            .replace("FOLDER", if self.is_template { "${params.folder}" } else { places.folder })
            .replace("BOUNDS", places.folder)
    }

    /// The params of `flow.install`: `{script, manifest}`.
    pub fn install_params(&self, places: Places) -> Value {
        let script = self.source(places);
        let origins = [places.origin, places.dead_origin];
        let mut grants = Vec::new();
        for origin in origins.into_iter().filter(|origin| script.contains(origin)) {
            for method in [Method::Get, Method::Post, Method::Put, Method::Patch] {
                let mut grant = json!({ "origin": origin, "methods": [method.to_string()] });
                match method {
                    _ if self.withheld == Some(method) => continue,
                    Method::Put => grant["idempotency_header"] = json!(KEY_HEADER),
                    Method::Patch => grant["on_unknown"] = json!("reject"),
                    Method::Get | Method::Post => {}
                }
                grants.push(grant);
            }
        }
        let mut manifest = json!({
            "id": self.id,
            "version": self.version,
            "purpose": "Meet faults.",
            "trigger": self.on.as_ref().map_or(json!({ "manual": {} }), On::manifest),
            "sinks": [{ "agent": AGENT, "digest_max": "silent" }],
            "status": [AGENT],
            "concurrency": self.concurrency.unwrap_or(1),
            "deadline": self.deadline_s.map_or("365d".to_owned(), |seconds| format!("{seconds}s")),
            "limits": { "calls_per_run": self.calls_per_run.unwrap_or(10_000), "memory_mb": 4 },
        });
        if !grants.is_empty() {
            manifest["net"] = json!({ "fetch": grants });
        }
        if script.contains("waitForEvent") {
            let topics = [Topic::Push, Topic::Done];
            manifest["waits"] = json!(topics.map(|name| json!({ "module": MODULE, "name": name })));
        }
        if script.contains("await ask(") {
            manifest["ask"] = json!(true);
        }
        if script.contains("await llm(") || script.contains("runAgent") {
            let (mut tokens, mut per_run, mut usd) = (u32::MAX, 1e3, 1e3);
            match self.budget {
                Some(Budget::Tokens(most)) => tokens = most,
                Some(Budget::DollarsPerRun(most)) => per_run = f64::from(most) / 1e6,
                Some(Budget::Dollars(most)) => usd = f64::from(most) / 1e6,
                None => {}
            }
            let cap = json!({ "tokens": tokens, "window": "365d" });
            manifest["llm"] =
                json!({ "iq": 1, "token_cap": cap, "max_output": 2_000, "tools": true });
            manifest["model_cost_usd"] =
                json!({ "per_run": per_run, "usd": usd, "window": "365d" });
        }
        if script.contains("ops.call") || script.contains("runAgent") {
            let methods = [Method::Get, Method::Post, Method::Patch].into_iter();
            let grants = methods.filter(|it| self.withheld != Some(*it)).map(|method| {
                let policy = if method == Method::Patch { "reject" } else { "reconcile" };
                json!({ "module": "tools", "op": method.to_string(), "on_unknown": policy })
            });
            manifest["ops"] = grants.collect();
        }
        if script.contains(" fs.") {
            manifest["fs"] = json!({ "read": [places.folder], "write": [places.folder] });
        }
        if self.is_template {
            crate::instance::make_template(&mut manifest, places.folder);
        }
        json!({ "script": script, "manifest": manifest.to_string() })
    }
}

/// The flow that a script belongs to, or the name of a program, from its first line.
pub(crate) fn id_in(source: &str) -> &str {
    source.lines().next().and_then(|line| line.strip_prefix("// ")).unwrap_or_default()
}

#[derive(Default)]
struct Writer {
    text: String,
    indent: usize,
    statements: u32,
    loops: usize,
}

impl Writer {
    fn block(&mut self, body: &[Statement]) {
        body.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        self.statements += 1;
        let (number, index) = (self.statements, format!("i{}", self.loops));
        let turns: String = (0..self.loops).map(|depth| format!(".${{i{depth}}}")).collect();
        let site = format!("`s{number}{turns}`");
        match statement {
            Statement::Fetch(method) => self.line(&format!("await send({site}, \"{method}\");")),
            Statement::Dead(method) => {
                self.line(&format!("await send({site}, \"{method}\", \"DEAD\");"));
            }
            Statement::Tool(method) => self.line(&format!("await tool({site}, \"{method}\");")),
            Statement::Prompt => self.line(&format!("await prompt({site});")),
            Statement::Repair => self.line(&format!("await prompt({site}, {{}});")),
            Statement::Agent => self.line(&format!("await delegate({site});")),
            Statement::Forbidden => self.line(&format!("await send({site}, \"DELETE\");")),
            Statement::ReadFile => self.line(&format!("await read({site});")),
            Statement::Stray => self.line(&format!("await fs.read(`BOUNDS/${{name({site})}}`);")),
            Statement::EndInstance => self.line("await instance.end();"),
            Statement::WriteFile => self.line(&format!("await write({site});")),
            Statement::Count => self.line(&format!("await count({site});")),
            Statement::Reset => self.line("await kv.delete(\"count\");"),
            Statement::Claim => self.line(&format!("await claim({site});")),
            Statement::Digest => self.line(&format!("await digest({site});")),
            Statement::Status => self.line("await sink.status(\"AGENT\", story());"),
            Statement::Log => self.line(&format!("console.log({site});")),
            Statement::Stamp => self.line(&format!("see({site}, Date.now() + Math.random());")),
            Statement::Sleep(ms) => self.line(&format!("await sleep({ms});")),
            Statement::Wait(name, repo, ms) => {
                let mut options = json!({ "module": MODULE, "name": name, "timeout": ms });
                repo.iter().for_each(|repo| options["match"] = json!({ "repo": repo }));
                self.line(&format!("await hear({site}, {options});"));
            }
            &Statement::Poll { keeps } => {
                let options = json!({ "module": MODULE, "name": Topic::Done });
                let ms = POLL_MS + u64::from(keeps);
                self.line(&format!("await poll({site}, {options}, {ms}, {keeps});"));
            }
            Statement::Ask(ms) => self.line(&format!("await consult({site}, {ms});")),
            Statement::Timed(ms, body) => {
                self.line(&format!(
                    "const timer{number} = setTimeout(see, {ms}, {site}, \"rang\");"
                ));
                self.block(body);
                self.line(&format!("clearTimeout(timer{number});"));
            }
            Statement::All(branches) => self.join("all", branches),
            // Of no promises, these two never fulfil.
            Statement::Race(branches) | Statement::Any(branches) if branches.is_empty() => {}
            Statement::Race(branches) => self.join("race", branches),
            Statement::Any(branches) => self.join("any", branches),
            Statement::Catch(body) => {
                let close = format!("}} catch (error) {{ see({site}, error.data?.code); }}");
                self.nest("try {", body, &close);
            }
            Statement::Detach(body) => self.nest("(async () => {", body, "})().catch(() => {});"),
            Statement::Step(body) => {
                self.nest(&format!("await step({site}, async () => {{"), body, "});");
            }
            Statement::Loop(times, body) => {
                let open = format!("for (let {index} = 0; {index} < {times}; {index}++) {{");
                self.repeat(&open, body, "}");
            }
            Statement::Fan(length, body) => {
                let open = format!(
                    "await Promise.all(Array.from({{ length: {length} }}, async (_, {index}) => {{"
                );
                self.repeat(&open, body, "}));");
            }
            Statement::Throw => self.line("throw new Error(\"as planned\");"),
            Statement::Spin => self.line("for (;;);"),
            Statement::Hoard => {
                self.line("for (const all = []; ; ) all.push(new ArrayBuffer(1e6));")
            }
            Statement::Endless => self.line("for (;;) await sleep(\"1h\");"),
        }
    }

    fn join(&mut self, how: &str, branches: &[Vec<Statement>]) {
        self.line(&format!("await Promise.{how}(["));
        self.indent += 1;
        branches.iter().for_each(|branch| self.nest("(async () => {", branch, "})(),"));
        self.indent -= 1;
        self.line("]);");
    }

    fn repeat(&mut self, open: &str, body: &[Statement], close: &str) {
        self.loops += 1;
        self.nest(open, body, close);
        self.loops -= 1;
    }

    fn nest(&mut self, open: &str, body: &[Statement], close: &str) {
        self.line(open);
        self.indent += 1;
        self.block(body);
        self.indent -= 1;
        self.line(close);
    }

    fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{:width$}{line}", "", width = self.indent * 2);
    }
}
