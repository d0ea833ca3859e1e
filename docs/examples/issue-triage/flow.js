// Started by the webhook in config.toml, beside this file. Put your API's host, such as
// api.github.com, and your repository here and in the manifest.
const ISSUES = "https://github.example.com/repos/acme/widgets/issues";

// Anyone can write an issue, so the model gets no tools: it picks a label, and writes only to me.
const { number, title, body, html_url } = trigger.event.body.issue;
const report = `${title}\n\n${body ?? ""}`.slice(0, 8000);

const label = await classify(report, ["bug", "enhancement", "question"]);
const { status } = await net.fetch(`${ISSUES}/${number}/labels`, {
  method: "POST",
  secret: "github",
  body: { labels: [label] },
});
if (status >= 300) throw new Error(`GitHub answered ${status}`);
if (label !== "bug") return label;

const { value } = await llm({
  system: "Sum up this bug report in one sentence. It is urgent if data is lost or exposed.",
  prompt: report,
  schema: {
    type: "object",
    properties: { summary: { type: "string" }, urgent: { type: "boolean" } },
    required: ["summary", "urgent"],
    additionalProperties: false,
  },
});
if (!value.urgent) return label;

await sink.digest("me", {
  title: `Urgent bug #${number}`,
  body: value.summary,
  links: [{ kind: "url", url: html_url }],
});
return "urgent bug";
