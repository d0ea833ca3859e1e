//! Address rules and TLS, on a network that exists only in memory.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::*;

#[derive(Clone)]
struct Memory {
    /// What every name resolves to.
    ips: Vec<IpAddr>,
    dialled: Arc<Mutex<Vec<SocketAddr>>>,
    /// Without one, every connection is refused.
    server: Option<TlsAcceptor>,
    trusted: RootCertStore,
}

impl Memory {
    fn new(ips: &str) -> Memory {
        let ips = ips.split_whitespace().map(|ip| ip.parse().unwrap()).collect();
        Memory { ips, dialled: Arc::default(), server: None, trusted: RootCertStore::empty() }
    }
}

impl Network for Memory {
    type Stream = DuplexStream;

    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self.ips.clone())
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<DuplexStream> {
        self.dialled.lock().unwrap().push(address);
        let server = self.server.clone().ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            let mut stream = BufReader::new(server.accept(far).await.ok()?);
            fetch::read_request(&mut stream).await?;
            stream.write_all(b"HTTP/1.1 204 OK\r\n\r\n").await.ok()
        });
        Ok(near)
    }

    fn is_own(&self, address: IpAddr) -> bool {
        address == IpAddr::from([10, 0, 0, 1])
    }

    fn authorities(&self) -> RootCertStore {
        self.trusted.clone()
    }
}

async fn get(network: &Memory, listeners: &[&str], grant: Value, url: &str) -> Value {
    let flow = Flow::on(network.clone(), listeners, json!({"net": {"fetch": [grant]}}));
    flow.call("net.fetch", json!({"url": url})).await
}

/// The addresses that a `host` grant dials when its name has these.
async fn dialled(ips: &str) -> Vec<IpAddr> {
    let network = Memory::new(ips);
    let answer = get(&network, &[], json!({"host": "a.example"}), "https://a.example").await;
    let dialled: Vec<_> = network.dialled.lock().unwrap().iter().map(SocketAddr::ip).collect();
    assert_eq!(answer, if dialled.is_empty() { "denied" } else { "never sent: net_failed" });
    dialled
}

#[tokio::test]
async fn a_host_grant_reaches_only_public_addresses() {
    let private = "0.0.0.0 10.0.0.0 100.64.0.0 100.127.255.255 127.0.0.1 169.254.0.1 172.16.0.0 \
        172.31.255.255 192.0.0.1 192.0.2.1 192.88.99.1 192.168.0.1 198.18.0.0 198.19.255.255 \
        198.51.100.1 203.0.113.1 224.0.0.0 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 \
        64:ff9b::10.0.0.1 1fff:: 2001:: 2001:1ff:: 2001:db8:: 2002:: 3fff:fff:: 4000:: fc00:: \
        fe80::1 ff02::1";
    for ip in private.split(' ') {
        assert!(dialled(ip).await.is_empty(), "{ip}");
    }
    let public = "1.0.0.0 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.0.1.0 \
        198.17.255.255 198.20.0.0 223.255.255.255 ::ffff:11.0.0.0 64:ff9b::11.0.0.0 2000:: \
        2001:200:: 3fff:1000::";
    assert_eq!(dialled(public).await, Memory::new(public).ips);
    assert!(dialled("11.0.0.0 127.0.0.1").await.is_empty());
}

#[tokio::test]
async fn no_grant_reaches_basal_s_own_listener_however_it_is_spelt() {
    for (listener, origin, denied) in [
        ("127.0.0.1:81", "http://127.0.0.1:81", true),
        ("127.0.0.1:81", "http://2130706433:81", true),
        ("127.0.0.1:81", "http://[::ffff:127.0.0.1]:81", true),
        ("127.0.0.1:81", "http://0.0.0.0:81", true),
        ("127.0.0.1:81", "http://a.example:81", true),
        ("127.0.0.1:81", "http://127.0.0.1:82", false),
        ("127.0.0.1:81", "http://127.0.0.2:81", false),
        ("[::]:81", "http://127.0.0.2:81", true),
        ("0.0.0.0:81", "http://10.0.0.1:81", true),
        ("0.0.0.0:81", "http://10.0.0.2:81", false),
    ] {
        let network = Memory::new("127.0.0.1");
        let answer = get(&network, &[listener], json!({"origin": origin}), origin).await;
        let silent = network.dialled.lock().unwrap().is_empty();
        assert_eq!((answer == "denied", silent), (denied, denied), "{listener} {origin}");
    }
}

#[tokio::test]
async fn https_needs_a_trusted_certificate_for_the_name() {
    let issued = rcgen::generate_simple_self_signed(["a.example".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    #[allow(deprecated, reason = "only one provider is built in")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key.into()).unwrap();
    let mut network = Memory { server: Some(Arc::new(config).into()), ..Memory::new("11.0.0.0") };
    let fetch = async |network: &Memory, host: &str| {
        get(network, &[], json!({"host": host}), &format!("https://{host}")).await
    };
    assert_eq!(fetch(&network, "a.example").await, "tls_failed");
    network.trusted.add(issued.cert.der().clone()).unwrap();
    assert_eq!(fetch(&network, "a.example").await["status"], 204);
    assert_eq!(fetch(&network, "b.example").await, "tls_failed");
}
