//! Templates whose images depend on `lookup`, which finds nothing at build time.

use std::collections::{BTreeMap, BTreeSet};

use super::template::actions;

/// Of `templates`, by name and text, those in which a lookup steers what is near an image.
/// Most charts look up only their own passwords.
pub(super) fn steered<'a>(templates: &[(&'a str, String)]) -> Vec<&'a str> {
    let mut helpers = BTreeMap::new();
    for (_, text) in templates {
        let parts = text.split("define \"").skip(1).filter_map(|part| part.split_once('"'));
        helpers.extend(parts);
    }
    let looking = spread(&helpers, |body| actions(body).any(has_lookup));
    let with_images = spread(&helpers, has_image_field);
    let looks =
        |action: &str| has_lookup(action) || included(action).any(|name| looking.contains(name));
    let steers = |action: &str| {
        ["if", "else", "with", "range", "$"].iter().any(|start| action.starts_with(start))
            && looks(action)
    };
    let is_steered = |text: &str| {
        let has_image =
            has_image_field(text) || included(text).any(|name| with_images.contains(name));
        has_image && actions(text).any(steers)
            || text.lines().any(|line| has_image_field(line) && actions(line).any(looks))
    };
    // A file of helpers is judged one helper at a time.
    let found = templates.iter().filter(|(_, text)| text.split("define \"").any(is_steered));
    found.map(|(name, _)| *name).collect()
}

/// The helpers of which `holds` is true, and those that include one of them.
fn spread<'a>(
    helpers: &BTreeMap<&'a str, &'a str>,
    holds: impl Fn(&str) -> bool,
) -> BTreeSet<&'a str> {
    let mut users = BTreeMap::<&str, Vec<&str>>::new();
    for (name, body) in helpers {
        included(body).for_each(|inner| users.entry(inner).or_default().push(name));
    }
    let mut left: Vec<&str> =
        helpers.iter().filter(|(_, body)| holds(body)).map(|(name, _)| *name).collect();
    let mut found = BTreeSet::new();
    while let Some(name) = left.pop() {
        found.insert(name);
        left.extend(users.remove(name).unwrap_or_default());
    }
    found
}

fn has_lookup(action: &str) -> bool {
    action.split(|c: char| c.is_whitespace() || c == '(').any(|word| word == "lookup")
}

fn has_image_field(text: &str) -> bool {
    text.lines().any(|line| {
        !line.trim_start().starts_with('#')
            && (line.contains(" image:") || line.contains("{image:"))
    })
}

fn included(text: &str) -> impl Iterator<Item = &str> {
    let after = ["include \"", "template \""].into_iter().flat_map(|call| text.split(call).skip(1));
    after.filter_map(|rest| rest.split('"').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_counts_through_helpers_and_only_where_there_is_an_image() {
        let templates = [
            (
                "helpers",
                r#"{{ define "has" }}{{ lookup "v1" "Node" "" "" }}{{ end }}{{ define "pod" }} image: a{{ end }}"#,
            ),
            ("secret", r#"{{ $old := lookup "v1" "Secret" "a" "b" }}password: {{ $old }}"#),
            ("checksum", "sum: {{ include \"has\" . }}\n image: a"),
            ("agent", r#"{{- if (include "has" .) }}{{ include "pod" . }}{{ end }}"#),
            ("tag", r#" image: a:{{ (lookup "v1" "ConfigMap" "a" "b").data.tag }}"#),
        ];
        assert_eq!(steered(&templates.map(|(name, text)| (name, text.into()))), ["agent", "tag"]);
    }
}
