//! Values as a person reads them, in the terminal and in the console.

use basal_core::Json;
use basal_core::text::is_hidden;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// The name that a value has in JSON.
pub fn word(value: &impl Serialize) -> String {
    Json::of(value).read().unwrap_or_default()
}

pub fn time(ms: i64) -> String {
    let local = Timestamp::from_millisecond(ms).map(|at| TimeZone::system().to_datetime(at));
    local.map_or_else(|_| ms.to_string(), |at| at.strftime("%F %T").to_string())
}

/// What `sink.digest` sent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Item {
    pub title: String,
    pub body: String,
    pub links: Vec<Link>,
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(alias = "id")]
    pub url: String,
}

/// Indented, and with what a screen would hide written as JSON's escapes, so still the same value.
pub fn pretty(json: &Json) -> String {
    let indented = json.read::<serde_json::Value>().map(|it| format!("{it:#}")).ok();
    // A parsed value has no room for a very long integer, or for a key that comes twice.
    let text = indented.filter(|it| Json::parse(it).is_ok_and(|it| it.is_like(json)));
    let mut shown = String::new();
    for character in text.as_deref().unwrap_or(json.text()).chars() {
        if character.is_ascii_whitespace() || !is_hidden(character) {
            shown.push(character);
        } else {
            shown.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    shown
}
