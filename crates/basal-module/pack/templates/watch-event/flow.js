const { module, name, event_key, headers, body } = trigger.event;
await require("watch").tell(`${module}/${name}: ${event_key}`, JSON.stringify({ headers, body }));
