//! Opens a connection to an address that the grant allows. Nothing of a request is sent here.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_core::manifest::{NetGrant, Reach};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, crypto};
use url::{Host, Url};

use super::address::is_public;
use super::pool::Connection;
use super::{Fault, Network, net_failed};
use crate::blocking;

/// How long one address gets while the name has others to try.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Connector<N> {
    network: Arc<N>,
    listeners: Vec<SocketAddr>,
    tls: OnceCell<TlsConnector>,
}

impl<N: Network> Connector<N> {
    pub fn new(network: N, listeners: Vec<SocketAddr>) -> Connector<N> {
        Connector { network: Arc::new(network), listeners, tls: OnceCell::new() }
    }

    pub async fn connect(&self, url: &Url, grant: &NetGrant) -> Result<Connection, Fault> {
        let unsent = |error| Fault::Unsent(net_failed(&grant.origin, &error));
        let (name, ips) = match url.host().expect("an http URL has a host") {
            Host::Ipv4(ip) => (Ok(ip.into()), vec![ip.into()]),
            Host::Ipv6(ip) => (Ok(ip.into()), vec![ip.into()]),
            Host::Domain(name) => {
                let ips = self.network.resolve(name).await.map_err(unsent)?;
                (ServerName::try_from(name.to_owned()), ips)
            }
        };
        let port = url.port_or_known_default().expect("an http URL has a port");
        let addresses: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        for address in &addresses {
            self.check(*address, grant).map_err(Fault::Refused)?;
        }
        let stream = self.first_to_answer(&addresses).await.map_err(unsent)?;
        if url.scheme() == "http" {
            return handshake(stream, grant).await;
        }
        let tls_failed = |error: &dyn std::error::Error| {
            Failure::new("tls_failed", format!("TLS with {} failed: {error}", grant.origin))
        };
        let name = name.map_err(|error| Fault::Refused(tls_failed(&error)))?;
        match self.tls().await.connect(name, stream).await {
            Ok(stream) => handshake(stream, grant).await,
            // rustls's own verdict, as opposed to a connection that broke.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(Fault::Refused(tls_failed(&error)))
            }
            Err(error) => Err(Fault::Unsent(tls_failed(&error))),
        }
    }

    fn check(&self, address: SocketAddr, grant: &NetGrant) -> Result<(), Failure> {
        let cause = if self.listeners.iter().any(|listener| self.reaches(address, *listener)) {
            "basal's own listener, which no grant reaches"
        } else if grant.reach == Reach::Public && !is_public(address.ip()) {
            "not a public address; to reach it, grant the `origin` instead of the `host`"
        } else {
            return Ok(());
        };
        Err(Failure::new("denied", format!("{} leads to {address}, {cause}", grant.origin)))
    }

    fn reaches(&self, address: SocketAddr, listener: SocketAddr) -> bool {
        let (ip, bound) = (address.ip().to_canonical(), listener.ip().to_canonical());
        address.port() == listener.port()
            && (ip == bound
                // Connecting to 0.0.0.0 or :: reaches this machine.
                || ip.is_unspecified()
                || bound.is_unspecified() && (ip.is_loopback() || self.network.is_own(ip)))
    }

    async fn first_to_answer(&self, addresses: &[SocketAddr]) -> io::Result<N::Stream> {
        let (last, others) =
            addresses.split_last().ok_or_else(|| io::Error::other("the name has no address"))?;
        for address in others {
            let attempt = tokio::time::timeout(PATIENCE, self.network.connect(*address));
            if let Ok(Ok(stream)) = attempt.await {
                return Ok(stream);
            }
        }
        self.network.connect(*last).await
    }

    async fn tls(&self) -> &TlsConnector {
        let build = async || {
            let network = self.network.clone();
            let config = ClientConfig::builder_with_provider(crypto().into())
                .with_safe_default_protocol_versions()
                .expect("ring supports the default versions")
                .with_root_certificates(blocking(move || network.authorities()).await)
                .with_no_client_auth();
            TlsConnector::from(Arc::new(config))
        };
        self.tls.get_or_init(build).await
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    grant: &NetGrant,
) -> Result<Connection, Fault> {
    let (sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(|error| Fault::Unsent(net_failed(&grant.origin, &error)))?;
    let task = tokio::spawn(driver).abort_handle();
    Ok(Connection { origin: grant.origin.clone(), reach: grant.reach, sender, proven: false, task })
}

#[allow(deprecated, reason = "ring lacks post-quantum keys, but is small and quick to build")]
pub(crate) fn crypto() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}
