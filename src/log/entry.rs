//! One entry of the log, and its two forms. Both are redacted.

use sealift_image::report;
use serde_json::{Map, Value, json};
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

pub(super) type Fields = Vec<(&'static str, Value)>;

/// It is redacted only when written, as a secret may become known after it was made.
pub(super) struct Entry {
    time: String,
    pub(super) level: Level,
    pub(super) target: &'static str,
    /// The task that it belongs to: its number, and `subject: title`.
    pub(super) task: Option<(u64, String)>,
    message: String,
    pub(super) fields: Fields,
}

impl Entry {
    pub(super) fn new(level: Level, target: &'static str, message: String) -> Self {
        Self { time: now(), level, target, task: None, message, fields: Vec::new() }
    }

    /// Only a message can have several lines. They are indented, so that none passes for an entry.
    pub(super) fn to_text(&self) -> String {
        let mut text = format!("{} {:5} {}: ", self.time, self.level, self.target);
        if let Some((_, name)) = &self.task {
            text += &format!("{}: ", redact(name));
        }
        text += redact(&self.message).trim_end();
        for (name, value) in &self.fields {
            let is_word =
                |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_graphic());
            text += &match redact_value(value) {
                Value::String(word) if is_word(&word) => format!(" {name}={word}"),
                value => format!(" {name}={value}"),
            };
        }
        crate::ui::printable(&text).replace('\n', "\n    ")
    }

    pub(super) fn to_json(&self) -> String {
        let fields = self.fields.iter().map(|(name, value)| ((*name).into(), redact_value(value)));
        let mut entry = json!({
            "event": "log",
            "time": self.time,
            "level": self.level.as_str().to_lowercase(),
            "target": self.target,
            "message": redact(&self.message),
            "fields": fields.collect::<Map<_, _>>(),
        });
        if let Some((task, _)) = self.task {
            entry["task"] = task.into();
        }
        entry.to_string()
    }
}

/// In UTC, as RFC 3339 writes it.
pub(super) fn now() -> String {
    let mut text = String::new();
    SystemTime.format_time(&mut Writer::new(&mut text)).map(|()| text).unwrap_or_default()
}

fn redact_value(value: &Value) -> Value {
    value.as_str().map_or_else(|| value.clone(), |text| redact(text).into())
}

/// An error may quote a line of a Kubefile, or another program, with a whole URL in it.
pub(super) fn redact(text: &str) -> String {
    report::redact(text).split_inclusive(char::is_whitespace).map(without_url_secrets).collect()
}

fn without_url_secrets(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let (url, space) = rest.split_at(rest.trim_end().len());
    let (url, query) = url.split_once('?').map_or((url, ""), |(url, _)| (url, "?[query]"));
    let user = url.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}{query}{space}", &url[user..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_redacted_and_no_text_passes_for_an_entry() {
        let mut entry = Entry::new(Level::DEBUG, "sealift", "a\x1b[2J\nb open \"sesame\"".into());
        entry.task = Some((7, "h1: join".into()));
        entry.fields = vec![
            ("from", "COPY https://ann:pw@files.test/a@b?sig=1 .".into()),
            ("token", "abcdef.0123456789abcdef".into()),
            ("status", 0.into()),
        ];
        report::conceal("open \"sesame\"");
        entry.time = "T".into();
        assert_eq!(
            entry.to_text(),
            "T DEBUG sealift: h1: join: a\n    b [secret] \
             from=\"COPY https://files.test/a@b?[query] .\" token=[token] status=0"
        );
        let json: Value = serde_json::from_str(&entry.to_json()).unwrap();
        assert_eq!(json["message"], "a\x1b[2J\nb [secret]");
        assert_eq!((&json["task"], &json["fields"]["token"]), (&json!(7), &json!("[token]")));
    }
}
