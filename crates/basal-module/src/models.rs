//! The models that the config names.

use basal_core::model::{Price, Route, nano_usd};
use basal_host::{Api, Key, ModelConfig, OutputField};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Position, Url};

use crate::config::Name;

#[derive(Debug, Deserialize)]
pub struct Model(#[serde(deserialize_with = "entry")] pub ModelConfig);

/// With `try_from`, a mistake in any entry would be given the line of the first.
fn entry<'de, D: Deserializer<'de>>(entry: D) -> Result<ModelConfig, D::Error> {
    Fields::deserialize(entry)?.check().map_err(D::Error::custom)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    api: Api,
    url: Base,
    model: String,
    iq: Score,
    #[serde(default)]
    eq: Score,
    key_env: Option<Variable>,
    key_secret: Option<Name>,
    usd_per_million: Option<Prices>,
    structured_output: Option<bool>,
    max_output_field: Option<OutputField>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    input: Dollars,
    output: Dollars,
}

impl From<Prices> for Price {
    fn from(Prices { input, output }: Prices) -> Price {
        Price { input: input.0, output: output.0 }
    }
}

impl Model {
    pub fn key_variable(&self) -> Option<String> {
        let Some(Key::Env(name)) = &self.0.key else { return None };
        Some(name.clone())
    }
}

impl Fields {
    fn check(self) -> Result<ModelConfig, &'static str> {
        let Fields { api, url: Base(url), model, max_output_field, .. } = self;
        if model.trim().is_empty() || model.contains(char::is_control) {
            return Err("`model` is the provider's name for the model");
        }
        if api == Api::Anthropic && max_output_field.is_some() {
            return Err(r#"only `api = "openai"` takes `max_output_field`"#);
        }
        let key = match (self.key_env, self.key_secret) {
            (Some(_), Some(_)) => return Err("give only one of `key_env` and `key_secret`"),
            (env, secret) => env.map(|it| Key::Env(it.0)).or(secret.map(|it| Key::Secret(it.0))),
        };
        let route = Route {
            // Journals keep it, so it leaves out the path and the query, which may hold a credential.
            name: format!("{model}@{}", &url[Position::BeforeHost..Position::AfterPort]),
            iq: self.iq.0,
            eq: self.eq.0,
            price: self.usd_per_million.map(Into::into),
        };
        let structured_output = self.structured_output.unwrap_or(true);
        Ok(ModelConfig { route, api, url, model, key, structured_output, max_output_field })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Base(Url);

impl TryFrom<String> for Base {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Base, Self::Error> {
        let url = Url::parse(&text).ok();
        let url = url
            .filter(|it| matches!(it.scheme(), "http" | "https") && !it.authority().contains('@'));
        let url = url.ok_or("`url` is an http or https URL, without a user or a password")?;
        let path = url.path().trim_end_matches('/');
        if path.ends_with("/chat/completions") || path.ends_with("/messages") {
            return Err("`url` is the base URL; leave out `/chat/completions` or `/messages`");
        }
        Ok(Base(url))
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "i64")]
struct Score(u32);

impl TryFrom<i64> for Score {
    type Error = &'static str;

    fn try_from(number: i64) -> Result<Score, Self::Error> {
        (0..=100)
            .contains(&number)
            .then_some(Score(number as u32))
            .ok_or("`iq` and `eq` are from 0 to 100")
    }
}

/// In billionths.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Dollars(u64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(usd: f64) -> Result<Dollars, Self::Error> {
        let rule = "a price is from 0 to 1000000 dollars for a million tokens";
        (0.0..=1e6).contains(&usd).then(|| Dollars(nano_usd(usd))).ok_or(rule)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Variable(String);

/// Messages quote the name, so a key that was pasted in its place must not pass for one.
impl TryFrom<String> for Variable {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Variable, Self::Error> {
        let is_plain = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        let rule = "`key_env` is the name of a variable, in capitals, such as OPENAI_API_KEY";
        (!name.is_empty() && name.bytes().all(is_plain)).then_some(Variable(name)).ok_or(rule)
    }
}
