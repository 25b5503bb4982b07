//! Taking the cluster's secrets out of text.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::{Context, Result, report};
use serde_json::Value;

use crate::kube::kubectl::Api;
use crate::state::record::Record;

/// Shorter values of a Secret, such as `true` and `admin`, are in too much else.
const SHORTEST: usize = 6;

pub(super) struct Blanker {
    secrets: AhoCorasick,
    /// What stands for each.
    marks: Vec<String>,
}

impl Blanker {
    /// `others` are the values of the cluster's Secrets.
    pub(super) fn new(record: &Record, others: &[String]) -> Result<Self> {
        let lines = others.iter().flat_map(|value| value.lines().map(str::trim).chain([&**value]));
        let unnamed =
            lines.filter(|line| line.len() >= SHORTEST).map(|line| (line, "[secret]".into()));
        // Logs reach back to before the last upgrade.
        let records = record.previous.iter().map(|it| &it.record).chain([record]);
        let named =
            records.flat_map(Record::secrets).map(|(line, name)| (line, format!("${{{name}}}")));
        let mut marks = BTreeMap::<String, String>::new();
        for (secret, mark) in unnamed.chain(named) {
            let quoted = Value::from(secret).to_string();
            let in_url =
                url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>();
            let forms = [
                secret.into(),
                quoted[1..quoted.len() - 1].into(),
                // As Go writes JSON.
                ["&", "<", ">"]
                    .iter()
                    .fold(quoted[1..quoted.len() - 1].into(), |text: String, it| {
                        text.replace(it, &format!("\\u{:04x}", it.as_bytes()[0]))
                    }),
                in_url.replace('+', "%20"),
                in_url,
                STANDARD.encode(secret),
            ];
            let forms = forms.into_iter().chain(within_base64(secret));
            marks.extend(forms.map(|form| (form, mark.clone())));
        }
        let secrets = AhoCorasick::new(marks.keys()).context("cannot search for the secrets")?;
        Ok(Self { secrets, marks: marks.into_values().collect() })
    }

    /// Secrets may overlap, so replacing one after the other could leave a part of one.
    pub(super) fn blank(&self, text: &str) -> String {
        let mut found: Vec<_> = self.secrets.find_overlapping_iter(text).collect();
        found.sort_unstable_by_key(|it| (it.start(), std::cmp::Reverse(it.end())));
        let (mut blanked, mut done) = (String::new(), 0);
        for secret in found {
            if secret.start() >= done {
                blanked.extend([
                    &text[done..secret.start()],
                    &self.marks[secret.pattern().as_usize()],
                ]);
            }
            done = done.max(secret.end());
        }
        // That knows the passwords of this command, and the shapes of tokens.
        report::redact(&(blanked + &text[done..]))
    }
}

/// What the base64 of a longer text has for `secret`, at each of its three alignments.
fn within_base64(secret: &str) -> impl Iterator<Item = String> {
    let at = move |lead: usize| {
        let encoded = STANDARD.encode([&"  "[..lead], secret].concat());
        // The characters at its edges have bits of its neighbours too.
        encoded[(lead * 8).div_ceil(6)..(lead + secret.len()) * 8 / 6].to_owned()
    };
    (0..3).map(at).filter(|form| form.len() >= SHORTEST)
}

/// The values of all Secrets. They stay in memory.
pub(super) async fn secrets_in(api: &Api) -> Result<Vec<String>> {
    // Helm's records of releases are large, and compressed.
    let get = api.kubectl(["get", "secrets", "-A", "--field-selector=type!=helm.sh/release.v1"]);
    let mut values = Vec::new();
    for secret in api.objects(get).await.context("cannot read the Secrets")? {
        let is_kubernetes_own = |key: &str| match secret["type"].as_str() {
            Some("kubernetes.io/service-account-token") => key != "token",
            Some("bootstrap.kubernetes.io/token") => key != "token-secret",
            _ => false,
        };
        let data = secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !is_kubernetes_own(key));
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            match STANDARD.decode(encoded).map(String::from_utf8) {
                Ok(Ok(text)) => values.push(text),
                _ => values.push(encoded.into()),
            }
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::cluster::SiteRegistry;

    fn record() -> Record {
        let mut record = Record::new("a".parse().unwrap(), "/a".parse().unwrap()).unwrap();
        record.settings.env.set("DB=hunter2 x").unwrap();
        record
    }

    #[test]
    fn env_values_and_tokens_are_taken_out() {
        let (mut record, login) = (record(), Some(("ann".into(), "sesame".into())));
        record.settings.registry =
            Some(SiteRegistry { location: "r".into(), plain_http: false, ca: None, login });
        let blanker = Blanker::new(&record, &[]).unwrap();
        assert_eq!(blanker.blank("ann:sesame@r"), "ann:${REGISTRY_PASSWORD}@r");
        let text =
            "login hunter2 x, --token=abcdef.0123456789abcdef. kubelet.service Bearer eyJa.b-c.d\n";
        assert_eq!(
            blanker.blank(text),
            "login ${DB}, --token=[token]. kubelet.service Bearer [token]\n"
        );
    }

    #[test]
    fn a_secret_is_found_when_it_is_encoded_or_overlaps_another() {
        let blanker = Blanker::new(&record(), &["2 x p@ss\"".into(), "admin".into()]).unwrap();
        assert_eq!(blanker.blank("admin hunter2 x p@ss\"."), "admin ${DB}.");
        let encoded = r#"2%20x%20p%40ss%22 2 x p@ss\" aHVudGVyMiB4"#;
        assert_eq!(blanker.blank(encoded), "[secret] [secret] ${DB}");
        for user in ["a", "an", "ann"] {
            let header = STANDARD.encode(format!("{user}:hunter2 x\n"));
            assert!(blanker.blank(&header).contains("${DB}"), "{header}");
        }
        let blanker = Blanker::new(&record(), &["a<b&c>d".into()]).unwrap();
        assert_eq!(blanker.blank(r"a\u003cb\u0026c\u003ed"), "[secret]");
    }
}
