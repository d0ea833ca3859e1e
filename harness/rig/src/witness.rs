//! The outside world: a loopback server, and the history of all that it and the operator saw.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use basal_sim::flow::KEY_HEADER;
use basal_sim::history::{Event, Observation, Request};
use basal_sim::witness::Witness;

use crate::provider::{self, Bill, Family};

#[derive(Default)]
pub struct Seen {
    pub witness: Witness,
    pub history: Vec<Event>,
    pub bills: Vec<Bill>,
}

#[derive(Clone)]
pub struct World {
    address: SocketAddr,
    began: Instant,
    seen: Arc<Mutex<Seen>>,
}

impl World {
    pub fn start() -> io::Result<World> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let world =
            World { address: listener.local_addr()?, began: Instant::now(), seen: Arc::default() };
        let server = world.clone();
        // One connection at a time, which `catch_up` relies on. A client may die at any moment.
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| drop(server.serve(it)))
        });
        Ok(world)
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("the server has not panicked")
    }

    pub fn observe(&self, what: Observation) {
        let at_ms = self.began.elapsed().as_millis() as u64;
        self.seen().history.push(Event { at_ms, what });
    }

    /// Returns when every request that a dead process sent has been read.
    pub fn catch_up(&self) -> io::Result<()> {
        let mut marker = TcpStream::connect(self.address)?;
        marker.shutdown(std::net::Shutdown::Write)?;
        marker.read_to_end(&mut Vec::new()).map(drop)
    }

    fn serve(&self, mut stream: TcpStream) -> anyhow::Result<()> {
        let (mut bytes, mut chunk) = (Vec::new(), [0; 4096]);
        let request = loop {
            let read = stream.read(&mut chunk)?;
            anyhow::ensure!(read > 0, "the client is gone");
            bytes.extend(&chunk[..read]);
            if let Some(request) = self.parse(&bytes)? {
                break request;
            }
        };
        let receive = |request| {
            let (answer, received) = self.seen().witness.receive(request);
            self.observe(received);
            answer
        };
        let body = || serde_json::from_str(&request.body);
        let answer = match Family::asked_at(&request.target) {
            Some(family) => provider::answer(family, &body()?, &mut self.seen().bills)?,
            None if request.target.ends_with("/mcp") => crate::module::answer(&body()?, receive),
            None => receive(request),
        };
        let status = if answer.is_empty() { "202 Accepted" } else { "200 OK" };
        let head = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: application/json\r\n\
             content-length: {}",
            answer.len()
        );
        Ok(stream.write_all(format!("{head}\r\n\r\n{answer}").as_bytes())?)
    }

    /// Gives nothing until the request is whole.
    fn parse(&self, bytes: &[u8]) -> anyhow::Result<Option<Request>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(bytes)? else { return Ok(None) };
        let header = |name| {
            let header = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(header.value).into_owned())
        };
        let length: usize = header("content-length").map_or(Ok(0), |length| length.parse())?;
        Ok(bytes[start..].get(..length).map(|body| Request {
            method: head.method.unwrap_or_default().to_owned(),
            target: self.origin() + head.path.unwrap_or_default(),
            key: header(KEY_HEADER),
            body: String::from_utf8_lossy(body).into_owned(),
        }))
    }
}
