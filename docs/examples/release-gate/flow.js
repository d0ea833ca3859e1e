// Try it with: ck-basal emit release candidate --key v1.4.0

const tag = trigger.event.event_key;
const choice = await ask({ title: `Deploy ${tag}?`, options: ["deploy", "hold"], timeout: "1d" });
if (choice !== "deploy") return choice ? "held" : "nobody answered";

// The grant names an idempotency header, so a crash here needs no person: basal sends it again.
const { status } = await net.fetch("https://deploy.example.com/releases", {
  method: "POST",
  body: { tag },
});
if (status >= 300) {
  await sink.notice.send({ key: "deploy", severity: "attention", title: `${tag} did not deploy` });
  throw new Error(`the deployer answered ${status}`);
}
await sink.notice.resolve({ key: "deploy" });
return "deployed";
