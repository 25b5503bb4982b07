//! Keeps secrets out of the log.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

/// Shorter values occur by chance, and the gaps they left would give them away.
const SHORTEST: usize = 4;

static SECRETS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Has [`redact`] replace `secret` from now on, in the whole process.
/// Values of fewer than four bytes are ignored.
pub fn conceal(secret: &str) {
    // Output is often quoted line by line, or with its special characters escaped.
    let quoted = [format!("{secret:?}"), serde_json::Value::from(secret).to_string()];
    let escaped = quoted.iter().filter_map(|text| text.strip_prefix('"')?.strip_suffix('"'));
    let forms = secret.lines().map(str::trim).chain([secret]).chain(escaped);
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    secrets.extend(forms.filter(|form| form.len() >= SHORTEST).map(String::from));
}

/// Replaces what was given to [`conceal`] with `[secret]`, and tokens as [`redact_tokens`] does.
pub fn redact(text: &str) -> String {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    let found = secrets.iter().flat_map(|secret| text.match_indices(secret.as_str()));
    let mut places: Vec<_> = found.map(|(start, secret)| (start, start + secret.len())).collect();
    places.sort_unstable();

    // Secrets may overlap, so replacing one after the other could leave a part of one.
    let (mut redacted, mut done) = (String::new(), 0);
    for (start, end) in places {
        if start >= done {
            redacted += &redact_tokens(&text[done..start]);
            redacted += "[secret]";
        }
        done = done.max(end);
    }
    redacted + &redact_tokens(&text[done..])
}

/// Replaces words shaped like a kubeadm bootstrap token or a JSON web token with `[token]`.
pub fn redact_tokens(text: &str) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let pieces = text.split_inclusive(|c| !in_word(c)).map(|piece| {
        let word = piece.trim_end_matches(|c| !in_word(c) || c == '.');
        if is_token(word) { piece.replacen(word, "[token]", 1) } else { piece.into() }
    });
    pieces.collect()
}

fn is_token(word: &str) -> bool {
    let plain = |part: &str, length| {
        part.len() == length && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    word.split_once('.').is_some_and(|(id, secret)| {
        (plain(id, 6) && plain(secret, 16)) || (id.starts_with("eyJ") && secret.contains('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        conceal("left-middle");
        conceal("middle-right");
        assert_eq!(redact("a left-middle-right b left-middle"), "a [secret] b [secret]");
    }

    #[test]
    fn a_secret_is_found_by_line_and_when_escaped() {
        conceal("first line\nsay \"when\"");
        assert_eq!(redact("> first line"), "> [secret]");
        assert_eq!(redact(r#""first line\nsay \"when\"""#), r#""[secret]""#);
    }

    #[test]
    fn very_short_values_stay() {
        conceal("on");
        conceal("");
        assert_eq!(redact("on one host"), "on one host");
    }

    #[test]
    fn tokens_are_known_by_their_shape() {
        let text = "--token=abcdef.0123456789abcdef. kubelet.service Bearer eyJa.b-c.d\n";
        assert_eq!(redact(text), "--token=[token]. kubelet.service Bearer [token]\n");
    }
}
