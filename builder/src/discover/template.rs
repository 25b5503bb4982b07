//! Reading a Go template without rendering it.

use std::collections::BTreeMap;

/// Stands where a template had an action. No image name can hold it.
pub(super) const BLANK: &str = "__UNRENDERED__/";

/// Puts each `{{ .NAME }}` that `env` knows in place, as the runtime will by default.
pub(super) fn fill_in(text: &str, env: &BTreeMap<String, String>) -> String {
    replace_actions(text, |action| {
        env.get(action.trim_matches([' ', '-']).strip_prefix('.')?).cloned()
    })
}

/// Makes a template readable as YAML: a line of actions alone goes, and others leave a blank.
pub(super) fn blank_actions(text: &str) -> String {
    let blanked = replace_actions(text, |_| Some(BLANK.into()));
    let is_bare = |line: &str| line.contains(BLANK) && line.replace(BLANK, "").trim().is_empty();
    blanked.split_inclusive('\n').map(|line| if is_bare(line) { "\n" } else { line }).collect()
}

fn replace_actions(text: &str, with: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split("{{");
    let mut out = String::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_once("}}").and_then(|(action, rest)| Some((with(action)?, rest))) {
            Some((value, rest)) => out.extend([value.as_str(), rest]),
            None => out.extend(["{{", part]),
        }
    }
    out
}

/// What stands between each `{{` and its `}}`, less comments.
pub(super) fn actions(text: &str) -> impl Iterator<Item = &str> {
    let all = text.split("{{").skip(1).filter_map(|part| part.split_once("}}"));
    all.map(|(action, _)| action.trim_matches('-').trim())
        .filter(|action| !action.starts_with("/*"))
}
