// Started by the webhook in config.toml, beside this file.

const { run } = trigger.event.headers;
const { name, html_url } = trigger.event.body.workflow_run;

// A re-run that fails is an event of its own. Only the first failure waits and reports.
if (!(await kv.set(`run/${run}`, true, { ifAbsent: true, ttl: "30d" }))) return "already seen";

const green = await waitForEvent({
  module: "github",
  name: "workflow_run",
  match: { run, conclusion: "success" },
  timeout: "2h",
});
if (green) {
  await kv.delete(`run/${run}`);
  return "green again";
}

const ticket = await net.fetch("https://tracker.example.com/api/issues", {
  method: "POST",
  secret: "tracker",
  body: { title: `CI is red: ${name}`, body: html_url },
});
if (ticket.status >= 300) throw new Error(`the tracker answered ${ticket.status}`);
return "ticket opened";
