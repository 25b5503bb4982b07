//! sealift's own templates: unit files and configuration.

/// Fills each `{{name}}` of a template, in one pass. The values are checked or quoted already.
pub(crate) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let filled = values.iter().find_map(|(name, value)| {
            Some((*value, piece.strip_prefix(name)?.strip_prefix("}}")?))
        });
        let (value, rest) = filled.unwrap_or(("{{", piece));
        text + value + rest
    })
}
