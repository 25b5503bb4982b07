//! The `Application` document: what to launch, and each application's settings.

use std::path::Path;

use sealift_image::{Result, TreePath, text};

use super::sealer::{beside, env, list, optional};
use super::yaml::Yaml;
use super::{MAX_SIZE, merge, yaml_documents};
use crate::cluster::{AppConfig, AppFile, Settings};

pub(super) fn read(document: &Yaml, path: &Path, settings: &mut Settings) -> Result<()> {
    document.only(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    let Some(spec) = document.get("spec") else { return Ok(()) };
    spec.only(&["cmds", "launchApps", "configs"])?;
    if settings.applications.is_none() && settings.commands.is_none() {
        settings.commands = optional(spec, "cmds", Yaml::texts)?;
        settings.applications = optional(spec, "launchApps", Yaml::texts)?;
    }
    for item in list(spec, "configs") {
        item.only(&["name", "env", "launch", "files", "values", "valuesFiles", "namespace"])?;
        let mut values = None;
        for file in list(item, "valuesFiles") {
            let documents = file.checked(|file| {
                yaml_documents(&text::read(&beside(path, file)?, MAX_SIZE)?, file)
            })?;
            documents.iter().for_each(|document| merge(values.get_or_insert_default(), document));
        }
        if let Some(inline) = item.get("values") {
            inline.entries()?;
            merge(values.get_or_insert_default(), &inline.to_json()?);
        }
        let config = AppConfig {
            env: env(item)?,
            commands: optional(item, "launch", |launch| {
                launch.only(&["cmds"])?.require("cmds")?.texts()
            })?,
            files: list(item, "files").map(file).collect::<Result<_>>()?,
            values,
            namespace: optional(item, "namespace", |name| name.checked(str::parse))?,
        };
        let name = item.require("name")?;
        if settings.configs.insert(name.text()?.into(), config).is_some() {
            return Err(name.error(format!("{} has settings twice", name.text()?)));
        }
    }
    Ok(())
}

fn file(item: &Yaml) -> Result<AppFile> {
    item.only(&["path", "data", "strategy"])?;
    let merge = optional(item, "strategy", |strategy| match strategy.text()? {
        "merge" => Ok(true),
        "overwrite" => Ok(false),
        other => Err(strategy.error(format!("{other:?} is neither merge nor overwrite"))),
    })?;
    Ok(AppFile {
        path: item.require("path")?.checked(|path| TreePath::new(path))?,
        data: item.require("data")?.text()?.into(),
        merge: merge.unwrap_or(false),
    })
}
