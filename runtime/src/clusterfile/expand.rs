//! Cluster files that are Go templates.

use sealift_image::{Error, Result, text};
use serde_json::{Value, json};

use super::{MAX_SIZE, ReadOptions, fields};
use crate::spec::env::Env;
use crate::template::go::{self, Author, NO_VALUE};
use crate::yaml::{self, merge};

/// A file of sealos's is a template with `.Values`. In old sealer's, the other documents are
/// templates with the Cluster's env.
pub(super) fn expand(text: &str, name: &str, options: &ReadOptions) -> Result<String> {
    if !text.contains("{{") {
        return Ok(text.into());
    }
    let has_values = !options.values.is_empty() || !options.set.is_empty();
    if !has_values && !text.contains("apps.sealos.io/") {
        return with_env(text, name);
    }
    let help = "give its values with --values or --set";
    let data = json!({"Values": values(options)?});
    let rendered =
        go::render(text, name, &data, Author::Operator).map_err(|e| e.with_help(help))?;
    is_whole(&rendered, name).map_err(|error| error.with_help(help))?;
    Ok(rendered)
}

/// Refuses text in which a template found no value. The line is not shown: it may hold a secret.
fn is_whole(rendered: &str, name: &str) -> Result<()> {
    let Some((before, _)) = rendered.split_once(NO_VALUE) else { return Ok(()) };
    let key = before.rsplit('\n').next().and_then(|line| line.split_once(": "));
    let key =
        key.map(|(key, _)| key.trim_start_matches([' ', '-'])).filter(|key| Env::is_name(key));
    let place =
        key.map_or(format!("on line {}", before.split('\n').count()), |key| format!("for {key}"));
    Err(Error::input(format!("{name} is a template, and has no value {place}")))
}

fn values(options: &ReadOptions) -> Result<Value> {
    let mut values = json!({});
    for path in &options.values {
        for document in yaml::parse(&text::read(path, MAX_SIZE)?, &path.display().to_string())? {
            document.entries()?;
            merge(&mut values, &document.to_json()?);
        }
    }
    for pair in &options.set {
        let (path, value) =
            pair.split_once('=').ok_or_else(|| Error::input("--set takes KEY=VALUE"))?;
        if path.contains('[') || path.split('.').count() > 64 {
            return Err(Error::input(format!("--set cannot reach {path}"))
                .with_help("write a list as KEY={a,b}, or use --values"));
        }
        let value = match value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(items) => items.split(',').collect(),
            None => value.parse::<bool>().map_or(json!(value), Value::from),
        };
        merge(&mut values, &path.rsplit('.').fold(value, |inner, key| json!({key: inner})));
    }
    Ok(values)
}

/// Only a document that names one of the variables is rendered, as a script may hold braces
/// that are meant for docker or kubectl.
fn with_env(text: &str, name: &str) -> Result<String> {
    let documents: Vec<&str> = text.split("\n---").collect();
    let cluster = documents.iter().enumerate().find_map(|(at, document)| {
        let parsed = yaml::parse(document, name).ok()?.pop()?;
        let is_cluster = parsed.text_at("kind").ok()?.eq_ignore_ascii_case("Cluster");
        let env = fields::env(parsed.get("spec")?, true).ok()?;
        (is_cluster && fields::is_old(&parsed)).then_some((at, env))
    });
    let Some((cluster, env)) = cluster else { return Ok(text.into()) };
    let rendered = documents.iter().enumerate().map(|(at, document)| {
        let actions = document.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
        let mut words = actions.flat_map(|action| action.split([' ', '(', ')', '|']));
        let names_one =
            words.any(|word| word.strip_prefix('.').is_some_and(|it| env.0.contains_key(it)));
        match at != cluster && names_one {
            true => go::render_with_env(document, name, &env),
            false => Ok((*document).into()),
        }
    });
    let rendered = rendered.collect::<Result<Vec<_>>>()?.join("\n---");
    let help = r#"set it in env; braces that are meant for a program are written {{"{{"}}"#;
    is_whole(&rendered, name).map_err(|error| error.with_help(help))?;
    Ok(rendered)
}
