//! Keyed writes to a server that keeps idempotency keys as Stripe documents it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const RUN: &[&str] = &["run", "test", "--yes"];

/// It tries again on any rejection, and on any status but 200.
const RETRYING: &str = "for (let left = 5; ; left--) {
    const body = new URLSearchParams({ order: trigger.order });
    const reply = await net.fetch('ORIGIN/charges', { method: 'POST', body }).catch(() => ({}));
    if (reply.status == 200 || !left) return reply.status;
    await sleep(20);
}";

fn keyed(server: &Server) -> Value {
    server.grant(json!({"idempotency_header": "Idempotency-Key"}))
}

fn key(request: &Request) -> String {
    request.header("idempotency-key").unwrap().to_owned()
}

#[test]
fn a_key_that_is_in_use_after_a_kill_gives_the_script_its_answer() {
    let (place, server) = (Place::new(), Server::start());
    let script = "return (await net.fetch('ORIGIN/', { method: 'POST', retry: 0 })).status;";
    place.flow("test", keyed(&server), &script.replace("ORIGIN", &server.origin));
    let running = place.start(RUN);
    let first = server.next();
    running.kill();

    let running = place.start(RUN);
    for head in ["409 In use", "409 In use", "425 Too early", "409 In use", "200 OK"] {
        let again = server.next();
        assert_eq!(key(&again), key(&first));
        again.answer_with(head, "");
    }

    assert_eq!(running.answer().ok()["result"], 200);
}

#[test]
fn a_scripts_own_retry_after_its_own_timeout_has_the_same_key() {
    let (place, server) = (Place::new(), Server::start());
    let script = "await Promise.race([post('/charge'), sleep(50)]); return await post('/charge');";
    place.flow("test", keyed(&server), &server.script(script));
    let running = place.start(RUN);

    let tries = [server.expect("/charge"), server.expect("/charge")];

    assert_eq!(key(&tries[0]), key(&tries[1]));
    tries.into_iter().for_each(|request| request.answer("charged"));
    assert_eq!(running.answer().ok()["result"], "charged");
}

#[test]
fn a_scripts_own_retry_after_a_503_has_the_same_key() {
    let (place, server) = (Place::new(), Server::start());
    let script = RETRYING.replace("ORIGIN", &server.origin).replace("body })", "body, retry: 0 })");
    place.flow("test", keyed(&server), &script);
    let running = place.start(RUN);

    let keys = ["503 Down", "500 Oops", "429 Slow", "200 OK"].map(|head| {
        let request = server.next();
        let key = key(&request);
        request.answer_with(head, "");
        key
    });

    let run = running.answer().ok();
    assert_eq!(keys, [(); 4].map(|()| format!("{}-0", text(&run["run_id"]))));
}

#[derive(Default)]
struct Payments {
    /// By key: none while its first request is at work, and then the status that is stored for it.
    keys: BTreeMap<String, Option<&'static str>>,
    /// By order.
    charges: BTreeMap<String, u32>,
    conflicts: u32,
}

/// A charge may be slow, and may be followed by a gateway's error or by a stored 500. A request may
/// also be turned away before its key is looked at.
fn charge(payments: &Mutex<Payments>, request: Request, mut random: fastrand::Rng) {
    let (key, mut books) = (key(&request), payments.lock().unwrap());
    match books.keys.get(&key).copied() {
        _ if random.u8(..100) < 3 => request.answer_with("429 Slow down", ""),
        Some(Some(stored)) => {
            request.answer_with(&format!("{stored}\r\nidempotent-replayed: true"), "")
        }
        Some(None) => {
            books.conflicts += 1;
            request.answer_with("409 In use", "");
        }
        None => {
            books.keys.insert(key.clone(), None);
            *books.charges.entry(request.body.clone()).or_default() += 1;
            drop(books);
            thread::sleep(Duration::from_millis(if random.u8(..5) == 0 { 1_500 } else { 5 }));
            let (stored, sent) = match random.u8(..100) {
                0..2 => ("500 Oops", "500 Oops"),
                2..25 => ("200 OK", "503 Down"),
                _ => ("200 OK", "200 OK"),
            };
            payments.lock().unwrap().keys.insert(key, Some(stored));
            request.answer_with(sent, "");
        }
    }
}

#[test]
fn a_thousand_orders_under_random_kills_are_each_charged_once() {
    const ORDERS: usize = 1_000;
    let (place, server) = (Place::new(), Server::start());
    let mut fields = keyed(&server);
    fields["concurrency"] = 100.into();
    fields["limits"] = json!({"runs_per_minute": 100_000});
    place.approved("pay", fields, &RETRYING.replace("ORIGIN", &server.origin));
    let payments = Arc::new(Mutex::new(Payments::default()));
    let (shared, mut random) = (payments.clone(), fastrand::Rng::with_seed(1));
    let mut forks = random.fork();
    thread::spawn(move || {
        while let Some(request) = server.next_within(Duration::from_secs(60)) {
            let (payments, random) = (shared.clone(), forks.fork());
            thread::spawn(move || charge(&payments, request, random));
        }
    });

    for batch in Vec::from_iter(0..ORDERS).chunks(40) {
        let daemon = place.serve();
        for order in batch {
            daemon.op("flow.trigger", json!({"flow_id": "pay", "trigger": {"order": order}}));
        }
        thread::sleep(Duration::from_millis(random.u64(..400)));
    }

    // A key that was in doubt and then only ever got its stored 500 needs a person.
    let daemon = place.serve();
    let mut cards = 0;
    let runs = eventually("every run to end", || {
        for card in daemon.op("card.list", json!({})).as_array().unwrap() {
            cards += 1;
            daemon.op("card.answer", json!({"card_id": card["card_id"], "option": "fail"}));
        }
        Some(daemon.runs("pay")).filter(|runs| runs.iter().all(|run| run["state"] == "succeeded"))
    });
    let Payments { keys, charges, conflicts } = &*payments.lock().unwrap();
    assert_eq!((charges.len(), charges.values().max()), (ORDERS, Some(&1)));
    let failed = keys.values().filter(|stored| **stored != Some("200 OK")).count();
    assert_eq!(runs.iter().filter(|run| run["result"] == 200).count(), ORDERS - failed);
    assert!(*conflicts > 0, "no kill fell within a charge");
    println!(
        "{} charges, {conflicts} conflicts, {failed} stored 500s, {cards} cards",
        charges.len()
    );
}
