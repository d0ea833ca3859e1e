//! From an op's outcome to an HTTP response.

use axum::body::Body;
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use basal_core::{Failure, Json};
use basal_runtime::Handle;
use basal_runtime::views::ErrorView;

pub type Answer = Result<Response, Refusal>;

pub struct Refusal {
    failure: Failure,
    allow: Option<Method>,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Refusal {
        Refusal { failure, allow: None }
    }
}

pub fn refuse(code: &str, message: impl std::fmt::Display) -> Refusal {
    Failure::new(code, message).into()
}

pub fn require(method: &Method, allowed: Method) -> Result<(), Refusal> {
    if *method == allowed {
        return Ok(());
    }
    let failure = Failure::new("method_not_allowed", format!("this path takes only {allowed}"));
    Err(Refusal { failure, allow: Some(allowed) })
}

pub fn result(result: &Json) -> Response {
    respond("application/json", [r#"{"result":"#, result.text(), "}"].concat())
}

pub fn error_text(failure: Failure) -> String {
    serde_json::json!({ "error": ErrorView::from(failure) }).to_string()
}

pub fn respond(content_type: &'static str, text: String) -> Response {
    let mut response = Response::new(Body::from(text));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = status(&self.failure.code);
        tracing::debug!(status = status.as_u16(), code = self.failure.code, "refused a request");
        let mut response = respond("application/json", error_text(self.failure));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        let extra: &[_] = match status.as_u16() {
            401 => &[(WWW_AUTHENTICATE, "Bearer"), (CONNECTION, "close")],
            408 | 413 => &[(CONNECTION, "close")],
            429 | 503 => &[(RETRY_AFTER, "1")],
            _ => &[],
        };
        for (name, value) in extra {
            headers.insert(name, HeaderValue::from_static(value));
        }
        headers.extend(self.allow.and_then(|method| Some((ALLOW, method.as_str().parse().ok()?))));
        response
    }
}

pub fn status(code: &str) -> StatusCode {
    match code {
        "syntax_error" | "template_placeholder_invalid" | "lifetime_too_long" => {
            StatusCode::BAD_REQUEST
        }
        code if code.starts_with("param_") => StatusCode::BAD_REQUEST,
        code if code.starts_with("invalid_") => StatusCode::BAD_REQUEST,
        "unauthorized" => StatusCode::UNAUTHORIZED,
        "not_permitted" | "denied" | "foreign_agent_target" | "foreign_host" | "foreign_origin" => {
            StatusCode::FORBIDDEN
        }
        "not_found" | "unknown_op" | "package_unknown" => StatusCode::NOT_FOUND,
        "method_not_allowed" => StatusCode::METHOD_NOT_ALLOWED,
        "request_timeout" => StatusCode::REQUEST_TIMEOUT,
        "too_large" => StatusCode::PAYLOAD_TOO_LARGE,
        "rate_limited" | "backlog_full" => StatusCode::TOO_MANY_REQUESTS,
        "internal" | "io_error" => StatusCode::INTERNAL_SERVER_ERROR,
        "storage_failed" | "worker_unavailable" | "busy" | Handle::STOPPED => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        // The request is sound, and the state of things forbids it: `stale`, `not_approved`...
        _ => StatusCode::CONFLICT,
    }
}
