//! One POST to a URL that the operator configured. It follows no redirect, and is never sent twice.

use std::sync::Arc;

use basal_core::Failure;
use basal_core::calls::{Class, Dispatch, Fetch};
use basal_core::manifest::{NetGrant, Reach};
use hyper::http::response::Parts;
use url::Url;

use super::{Client, Credential, Fault, Hop, Network};
use crate::deadline::Deadline;

pub(crate) struct Post {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl<N: Network> Client<N> {
    pub async fn post(
        &self,
        Post { url, headers, body }: Post,
        dispatch: &Dispatch,
    ) -> Result<(Parts, Result<String, Failure>), Fault> {
        let grant = NetGrant {
            origin: url.origin().ascii_serialization(),
            reach: Reach::Any,
            methods: vec!["POST"],
            idempotency_header: None,
            reject_unknown: false,
        };
        let fetch = Fetch {
            url: url.clone(),
            method: "POST",
            headers,
            body: Some(body.into()),
            idempotency_header: None,
            grants: Arc::default(),
            secret: None,
            secrets: Arc::default(),
        };
        let mut hop = Hop {
            fetch: &fetch,
            // A query would be sent again if a kept connection broke under it.
            dispatch: &Dispatch { class: Class::Mutation, ..dispatch.clone() },
            deadline: Deadline::after(dispatch.timeout_ms),
            url,
            grant: &grant,
            left_origin: false,
            credential: &Credential::default(),
            has_secret: false,
        };
        let (connection, response) = self.send(&mut hop).await?;
        let (head, body) = response.into_parts();
        let body = self.read(&mut hop, connection, &head, body).await;
        Ok((head, body))
    }
}
