//! A model call on the same network: whatever breaks, one try reaches the provider at most once.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use basal_core::calls::{Class, Dispatch, Request};
use basal_core::model::{ModelCall, Opening};
use basal_core::reply::Reply;
use basal_host::{Builtins, Models, Protected};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

use super::Simulated;
use crate::models::Model;

const ANSWER: &str = r#"{"choices":[{"message":{"content":"ok"}}]}"#;

/// Notes each prompt, which is a number. It keeps its connections, but hangs up on some prompts.
async fn provide(mut stream: TcpStream, heard: Rc<RefCell<Vec<u64>>>) -> io::Result<()> {
    let mut request = Vec::new();
    while stream.read_buf(&mut request).await? > 0 {
        let body = str::from_utf8(&request).unwrap().split_once("\r\n\r\n");
        let Some(Ok(body)) = body.map(|it| serde_json::from_str::<Value>(it.1)) else { continue };
        let number = body["messages"][0]["content"].as_str().unwrap().parse().unwrap();
        heard.borrow_mut().push(number);
        if number % 5 == 1 {
            break;
        }
        request.clear();
        let head = "HTTP/1.1 200 OK\r\nconnection: keep-alive\r\ncontent-length";
        stream.write_all(format!("{head}: {}\r\n\r\n{ANSWER}", ANSWER.len()).as_bytes()).await?;
    }
    Ok(())
}

fn ask(model: &str, number: u64) -> Dispatch {
    let opening = Opening { prompt: number.to_string(), ..Opening::default() }.into();
    let call = ModelCall { model: model.into(), max_output: 1, opening, messages: Vec::new() };
    let request = Request::Model(Some(Arc::new(call)));
    Dispatch {
        request,
        class: Class::Query,
        key: String::new(),
        staged: false,
        in_doubt: false,
        timeout_ms: 300,
        origin: None,
    }
}

#[test]
fn a_try_arrives_at_most_once_and_one_that_never_left_does_not() {
    let mut network = turmoil::Builder::new()
        .rng_seed(1)
        .simulation_duration(Duration::from_secs(600))
        .min_message_latency(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(30))
        .build();
    let heard = Rc::new(RefCell::new(Vec::new()));
    let noted = heard.clone();
    network.host("server", move || {
        let noted = noted.clone();
        async move {
            let listener = TcpListener::bind("0.0.0.0:80").await?;
            loop {
                tokio::task::spawn_local(provide(listener.accept().await?.0, noted.clone()));
            }
        }
    });
    network.client("client", async move {
        let Model(model) =
            toml::from_str("api = 'openai'\nurl = 'http://server'\nmodel = 'm'\niq = 0")?;
        let mut builtins = Builtins::with_network(Protected::default(), Simulated);
        builtins.models = Models::new([model.clone()]);
        let mut kinds = Vec::new();
        for number in 0..100 {
            let fault = async {
                sleep(Duration::from_millis(number * 7 % 60)).await;
                match number % 5 {
                    2 => turmoil::partition("client", "server"),
                    3 => turmoil::partition_oneway("server", "client"),
                    4 => turmoil::hold("client", "server"),
                    _ => {}
                }
            };
            let call = builtins.perform(ask(&model.route.name, number));
            kinds.push(match tokio::join!(biased; call, fault).0 {
                Reply::Done(Ok(_)) => "done",
                Reply::NeverSent(_) => "never left",
                Reply::Unanswered(_) => "unknown",
                other => panic!("request {number}: {other:?}"),
            });
            turmoil::release("client", "server");
            turmoil::repair("client", "server");
        }
        sleep(Duration::from_secs(1)).await;

        let arrivals =
            (0..).map(|number| heard.borrow().iter().filter(|it| **it == number).count());
        let seen: BTreeSet<_> = kinds.into_iter().zip(arrivals).collect();
        assert_eq!(seen, [("done", 1), ("never left", 0), ("unknown", 0), ("unknown", 1)].into());
        Ok(())
    });
    network.run().unwrap();
}
