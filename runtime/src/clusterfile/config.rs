//! The `Config` document: a change to one of an image's files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealift_image::{Error, Result, TreePath};
use serde_json::{Map, Value, json};

use super::{Reader, fields};
use crate::spec::patch::{FileEdit, Strategy};
use crate::yaml::{self, Yaml, to_yaml};

const STEPS: [&str; 4] = ["value", "toJson", "toBase64", "toSecret"];

impl Reader {
    pub(super) fn config(&mut self, document: &Yaml) -> Result<()> {
        let spec = fields::spec(document)?.ok_or_else(|| document.error("spec is missing here"))?;
        spec.only(&["path", "data", "strategy", "process", "appName", "match"])?;
        let mut edit = FileEdit {
            app_name: spec.optional("appName", fields::string)?,
            image: spec.optional("match", fields::string)?,
            ..edit(spec)?
        };
        if let Some(chain) = spec.get("process") {
            process(&mut edit, chain).map_err(|error| error.at(chain.location()))?;
        }
        self.file.cluster.settings.edits.push(edit);
        Ok(())
    }
}

pub(super) fn edit(item: &Yaml) -> Result<FileEdit> {
    let strategy = item.optional("strategy", |word| match word.text()? {
        "override" => Ok(Strategy::Overwrite),
        _ => word.word(),
    })?;
    let (strategy, data) = (strategy.unwrap_or(Strategy::Overwrite), item.require("data")?);
    if strategy == Strategy::Merge {
        for document in data.checked(|data| yaml::parse(data, "data"))? {
            document
                .entries()
                .map_err(|_| data.error("what is merged must be keys with values"))?;
        }
    }
    Ok(FileEdit {
        path: item.require("path")?.checked(|path| TreePath::new(path.trim_start_matches('/')))?,
        app_name: None,
        image: None,
        strategy,
        data: data.text()?.into(),
    })
}

/// After `value`, a step acts on each top-level value. `toSecret` makes those the data of a Secret.
fn process(edit: &mut FileEdit, chain: &Yaml) -> Result<()> {
    let document =
        |data: &str| yaml::parse(data, "data")?.pop().ok_or_else(|| Error::input("data is empty"));
    let each = |data: &str, change: &dyn Fn(&Yaml) -> Result<String>| {
        let document = document(data)?;
        let changed = document
            .entries()?
            .iter()
            .map(|(key, it)| Ok((key.text()?.into(), change(it)?.into())));
        changed.collect::<Result<Map<String, Value>>>().map(Value::from)
    };
    let to_json = |value: &Yaml| Ok(value.to_kubernetes_json()?.to_string());
    let to_base64 = |value: &Yaml| Ok(STANDARD.encode(value.text()?));
    let (mut by_value, mut secret) = (false, false);
    for step in chain.text()?.split('|').map(str::trim).filter(|step| !step.is_empty()) {
        match (step, by_value) {
            ("value", _) => by_value = true,
            ("toSecret", _) => secret = true,
            ("toJson", false) => edit.data = to_json(&document(&edit.data)?)?,
            ("toJson", true) => edit.data = to_yaml(&each(&edit.data, &to_json)?)?,
            ("toBase64", false) => edit.data = STANDARD.encode(&edit.data),
            ("toBase64", true) => edit.data = to_yaml(&each(&edit.data, &to_base64)?)?,
            _ => return Err(chain.unknown("step", step, &STEPS)),
        }
    }
    if secret {
        edit.data = to_yaml(&json!({"kind": "Secret", "data": each(&edit.data, &to_base64)?}))?;
        edit.strategy = Strategy::Merge;
    }
    Ok(())
}
