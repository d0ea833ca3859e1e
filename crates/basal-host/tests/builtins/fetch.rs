use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

/// Answers each request with the next of its replies, and records it with its connection's number.
struct Server {
    origin: String,
    seen: Arc<Mutex<Vec<(usize, String)>>>,
}

enum Then {
    Stay,
    Close,
}

use Then::{Close, Stay};

fn reply(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

impl Server {
    async fn start(replies: Vec<(Vec<u8>, Then)>) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = Server { origin, seen: Arc::default() };
        let (seen, mut replies) = (server.seen.clone(), replies.into_iter());
        tokio::spawn(async move {
            for number in 0.. {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                while let Some(request) = read_request(&mut stream).await {
                    seen.lock().unwrap().push((number, request));
                    let (bytes, then) = replies.next().unwrap();
                    if stream.write_all(&bytes).await.is_err() || matches!(then, Close) {
                        break;
                    }
                }
            }
        });
        server
    }

    fn requests(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(_, request)| request.clone()).collect()
    }

    fn connections(&self) -> Vec<usize> {
        self.seen.lock().unwrap().iter().map(|(number, _)| *number).collect()
    }
}

pub async fn read_request(stream: &mut (impl AsyncBufReadExt + Unpin)) -> Option<String> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        stream.read_line(&mut request).await.ok().filter(|read| *read > 0)?;
    }
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut request).await.ok()?;
    Some(request)
}

fn flow(origins: &[&str]) -> Flow {
    let grants = origins.iter().flat_map(|origin| {
        let keyed = json!({"origin": origin, "methods": ["PUT"], "idempotency_header": "Key"});
        [json!({"origin": origin, "methods": ["GET", "POST"]}), keyed]
    });
    Flow::new(json!({"net": {"fetch": grants.collect::<Value>()}}))
}

async fn send(flow: &Flow, method: &str, url: &str) -> Value {
    let options = json!({"method": method, "headers": {"X-Token": "t"}});
    flow.call("net.fetch", json!({"url": url, "options": options})).await
}

#[tokio::test]
async fn a_request_and_its_response_cross_whole() {
    let server = Server::start(vec![(reply("404 No\r\nX-A: 1\r\nx-a: 2", b"gone"), Stay)]).await;
    let options = json!({"method": "PUT", "body": {"z": "é"}});
    let args = json!({"url": format!("{}/a b?c#d", server.origin), "options": options});
    assert_eq!(
        flow(&[&server.origin]).call("net.fetch", args).await,
        json!({"status": 404, "headers": {"content-length": "4", "x-a": "1, 2"}, "body": "gone"})
    );
    let request = format!(
        "PUT /a%20b?c HTTP/1.1\r\nhost: {}\r\ncontent-type: application/json\r\nkey: key/1\r\n\
         content-length: 10\r\nuser-agent: basal/{}\r\naccept: */*\r\n\r\n{{\"z\":\"é\"}}",
        server.origin.trim_start_matches("http://"),
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(server.requests(), [request]);
}

#[tokio::test]
async fn a_redirect_is_checked_afresh_and_never_followed_by_a_write() {
    let second = Server::start(vec![(reply("200 OK", b"there"), Stay)]).await;
    let to = |place: &str| (reply(&format!("307 Go\r\nLocation: {place}"), b""), Stay);
    let away = || to(&second.origin);
    let first = Server::start(vec![away(), away(), to("/b"), away()]).await;

    assert_eq!(send(&flow(&[&first.origin]), "GET", &first.origin).await, "denied");
    let both = flow(&[&first.origin, &second.origin]);
    assert_eq!(send(&both, "POST", &first.origin).await["status"], 307);
    assert_eq!(second.requests().len(), 0);

    assert_eq!(send(&both, "GET", &first.origin).await["body"], "there");
    assert!(first.requests()[3].starts_with("GET /b ") && first.requests()[3].contains("x-token"));
    assert!(!second.requests()[0].contains("x-token"));
}

#[tokio::test]
async fn a_read_follows_ten_redirects_and_no_more() {
    for (redirects, arrives) in [(10, true), (11, false)] {
        let again = (0..redirects).map(|_| (reply("302 Go\r\nLocation: /", b""), Stay));
        let server = Server::start(again.chain([(reply("200 OK", b""), Stay)]).collect()).await;
        let answer = send(&flow(&[&server.origin]), "GET", &server.origin).await;
        assert_eq!((answer != "net_failed", server.requests().len()), (arrives, 11));
    }
}

#[tokio::test]
async fn trouble_means_one_thing_to_a_read_and_another_to_a_write() {
    let cut = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab".to_vec();
    let past = "500 No\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT";
    for (bytes, read, status, body_error) in [
        (reply("429 No\r\nRetry-After: 2", b""), "busy Some(2000)", 429, None),
        (reply(past, b""), "busy Some(0)", 500, None),
        (reply("503 No", b""), "busy None", 503, None),
        (reply("200 OK", &[0xff]), "not_utf8", 200, Some("not_utf8")),
        (reply("200 OK", &vec![b'x'; Json::MAX_BYTES + 1]), "too_large", 200, Some("too_large")),
        (cut, "unknown: net_failed", 200, Some("net_failed")),
    ] {
        let server = Server::start(vec![(bytes.clone(), Close), (bytes, Close)]).await;
        let flow = flow(&[&server.origin]);
        assert_eq!(send(&flow, "GET", &server.origin).await, read);
        let written = send(&flow, "POST", &server.origin).await;
        assert_eq!(
            (&written["status"], written["body_error"].as_str()),
            (&json!(status), body_error)
        );
        assert_eq!(written["body"].is_null(), body_error.is_some());
    }
}

#[tokio::test]
async fn a_write_is_unknown_only_once_it_has_left() {
    // Bound, so that the port is ours, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    let server = Server::start(vec![(Vec::new(), Close), (Vec::new(), Stay)]).await;
    let flow = flow(&[&closed, &server.origin]);

    assert_eq!(send(&flow, "POST", &closed).await, "never sent: net_failed");
    assert_eq!(send(&flow, "POST", &server.origin).await, "unknown: net_failed");
    assert_eq!(server.requests().len(), 1);
    let slow = json!({"url": server.origin, "options": {"method": "POST", "timeout": 500}});
    assert_eq!(flow.call("net.fetch", slow).await, "unknown: timeout");
}

#[tokio::test]
async fn a_kept_connection_never_costs_a_write_a_resend_or_a_needless_doubt() {
    let kept = |then| (reply("200 OK\r\nConnection: keep-alive", b""), then);
    let unsaid = || (reply("200 OK", b""), Stay);
    let replies = vec![unsaid(), kept(Stay), kept(Close), kept(Stay), (Vec::new(), Close)];
    let server = Server::start(replies).await;
    let flow = flow(&[&server.origin]);
    for _ in 0..4 {
        assert_eq!(send(&flow, "POST", &server.origin).await["status"], 200);
    }
    assert_eq!(send(&flow, "POST", &server.origin).await, "unknown: net_failed");
    assert_eq!(server.connections(), [0, 1, 1, 2, 2]);
}

#[tokio::test]
async fn a_read_outlives_a_kept_connection_and_an_idle_one_is_closed() {
    let ok = || (reply("200 OK", b""), Stay);
    let server = Server::start(vec![ok(), (Vec::new(), Close), ok(), ok()]).await;
    let (first, second) = (flow(&[&server.origin]), flow(&[&server.origin]));
    // The server takes one client at a time, so the second gets in only when the first lets go.
    for flow in [&first, &first, &second] {
        assert_eq!(send(flow, "GET", &server.origin).await["status"], 200);
    }
    assert_eq!(server.connections(), [0, 0, 1, 2]);
}
