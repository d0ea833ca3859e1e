//! One try at a model's answer, in the wire family that its provider speaks.

mod anthropic;
mod key;
mod openai;
pub mod structured;

use basal_core::calls::Dispatch;
use basal_core::model::{Answer, ModelCall, Route, ToolCall};
use basal_core::reply::Reply;
use basal_core::{Failure, Json};
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

pub use key::Key;
pub use openai::OutputField;

use crate::net::{Client, Network, Post, redacted};
use crate::secrets::Echoes;
use structured::Wanted;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Debug, Clone)]
pub struct ModelConfig {
    pub route: Route,
    pub api: Api,
    /// The base URL, as the provider's own clients take it.
    pub url: Url,
    /// The provider's name for it.
    pub model: String,
    pub key: Option<Key>,
    /// Whether the provider may be asked to hold the model to a schema.
    pub structured_output: bool,
    pub max_output_field: Option<OutputField>,
}

#[derive(Default)]
pub struct Models(Vec<(ModelConfig, key::LastEchoes)>);

impl Models {
    pub fn new(models: impl IntoIterator<Item = ModelConfig>) -> Models {
        Models(models.into_iter().map(|model| (model, Default::default())).collect())
    }

    pub(crate) async fn perform<N: Network>(
        &self,
        client: &Client<N>,
        call: Option<&ModelCall>,
        dispatch: &Dispatch,
    ) -> Reply {
        self.ask(client, call, dispatch).await.unwrap_or_else(Reply::Refused)
    }

    async fn ask<N: Network>(
        &self,
        client: &Client<N>,
        call: Option<&ModelCall>,
        dispatch: &Dispatch,
    ) -> Result<Reply, Failure> {
        let unknown = || Failure::new("model_unavailable", "that model is not configured");
        let call = call.ok_or_else(unknown)?;
        let found = self.0.iter().find(|(model, _)| model.route.name == call.model);
        let (model, last_echoes) = found.ok_or_else(unknown)?;
        let wanted = call.opening.schema.as_ref().map(Wanted::new).transpose()?;
        let key = model.load_key(client.secrets.as_ref())?;
        let echoes = last_echoes.of(key.as_ref());

        let mut post = match model.api {
            Api::OpenAi => openai::request(model, call, wanted.as_ref()),
            Api::Anthropic => anthropic::request(model, call, wanted.as_ref()),
        };
        post.headers.extend(key.map(|key| key::header(model.api, &key)));
        let (head, body) = match client.post(post, dispatch).await {
            Ok(response) => response,
            Err(fault) => return Ok(fault.into_reply(&echoes)),
        };
        let text = body.as_ref().ok().filter(|_| head.status.is_success());
        let answer = text.and_then(|text| match model.api {
            Api::OpenAi => openai::answer(text),
            Api::Anthropic => anthropic::answer(text),
        });
        let Some(mut answer) = answer else {
            return Ok(Reply::Http(redacted(&head, body, &echoes).into()));
        };
        redact(&mut answer, &echoes);
        if let Some(wanted) = wanted {
            wanted.judge(&mut answer);
        }
        Ok(Reply::Done(Ok(Json::of(&answer))))
    }
}

fn redact(answer: &mut Answer, echoes: &Echoes) {
    let calls = answer.calls.iter_mut().flat_map(|it| [&mut it.id, &mut it.name, &mut it.args]);
    for text in calls.chain([&mut answer.text]) {
        *text = echoes.redact(std::mem::take(text));
    }
    answer.native.take_if(|native| answer.calls.is_empty() || echoes.are_in(native.text()));
}

fn post(base: &Url, path: &str, body: &impl serde::Serialize) -> Post {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    let headers =
        ["content-type", "accept"].map(|it| (it.into(), "application/json".into())).into();
    Post { url, headers, body: serde_json::to_string(body).expect("a request is valid JSON") }
}

/// A call's name and arguments as a later request can hold them. Providers refuse a whole
/// conversation for one that is malformed, and its result has told the model what was wrong.
fn well_formed(call: &ToolCall) -> (&str, &RawValue) {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_name = (1..=64).contains(&call.name.len()) && call.name.bytes().all(is_plain);
    let object =
        |text| serde_json::from_str(text).ok().filter(|it: &&RawValue| it.get().starts_with('{'));
    let args = object(&call.args).or_else(|| object("{}")).expect("that is an object");
    (if is_name { &call.name } else { "unknown" }, args)
}
