//! The door on stdin and stdout, for as long as the client keeps them open.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use basal_core::{Failure, Outcome};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerResult};
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::{StdioReader, StdioWriter, Transport, stdio_pipes};
use rmcp::{RoleServer, ServiceExt};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::delivery::Standing;
use super::ops::{Ops, Route};
use super::{Agent, Door};
use crate::client::Client;
use crate::config::Config;
use crate::socket::Request;

pub async fn serve(client: Rc<Client>, agent: String) -> Result<(), Failure> {
    let elicits = Config::load(client.home())?.eliciting().contains(&agent);
    let (relay, requests) = mpsc::unbounded_channel();
    let agent = Agent::new(Ops { agent, route: Route::Relayed(relay) }, elicits);
    let (reader, writer) = stdio_pipes();
    let pipes = Pipes { lines: AsyncRwTransport::new(reader, writer), agent: agent.clone() };
    let session = async {
        match Door::new(agent.clone()).serve(pipes).await {
            Ok(service) => drop(service.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => {
                let message = format!("stdin is not an MCP client's: {error:.300}");
                return Err(Failure::new("invalid_arguments", message));
            }
        }
        agent.deliveries.settled().await;
        Ok(())
    };
    tokio::select! {
        ended = session => ended,
        () = forward(client, requests) => Ok(()),
    }
}

/// Dropping this ends every request, so that none takes the store again once it has been let go.
async fn forward(
    client: Rc<Client>,
    mut requests: mpsc::UnboundedReceiver<(Request, oneshot::Sender<Outcome>)>,
) {
    let mut tasks = tokio::task::JoinSet::new();
    while let Some((request, mut answer)) = requests.recv().await {
        let client = client.clone();
        tasks.spawn_local(async move {
            tokio::select! {
                outcome = client.send(request) => drop(answer.send(outcome)),
                () = answer.closed() => {}
            }
        });
        while tasks.try_join_next().is_some() {}
    }
}

struct Pipes {
    lines: AsyncRwTransport<RoleServer, StdioReader, StdioWriter>,
    agent: Arc<Agent>,
}

impl Transport<RoleServer> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let mut delivery = None;
        if let JsonRpcMessage::Response(response) = &message
            && let ServerResult::CallToolResult(result) = &response.result
            && let Some(content) = &result.structured_content
            && let Ok(standing) = Standing::deserialize(content)
        {
            delivery = self.agent.deliveries.begin(standing);
        }
        let writing = self.lines.send(message);
        async move {
            writing.await?;
            delivery.into_iter().for_each(|delivery| delivery.written());
            Ok(())
        }
    }

    fn receive(&mut self) -> impl Future<Output = Option<ClientJsonRpcMessage>> + Send {
        self.lines.receive()
    }

    fn close(&mut self) -> impl Future<Output = io::Result<()>> + Send {
        self.lines.close()
    }
}
