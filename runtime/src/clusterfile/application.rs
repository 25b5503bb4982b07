//! The `Application` document: what to launch, and each application's settings.

use sealift_image::{Result, text};

use super::{MAX_SIZE, Reader, config, fields};
use crate::spec::cluster::AppConfig;
use crate::spec::patch::FileEdit;
use crate::yaml::{Yaml, merge, yaml_documents};

impl Reader {
    pub(super) fn application(&mut self, document: &Yaml) -> Result<()> {
        let Some(spec) = fields::spec(document)? else { return Ok(()) };
        spec.only(&["cmds", "launchApps", "configs"])?;
        let settings = &mut self.file.cluster.settings;
        if settings.applications.is_none() && settings.commands.is_none() {
            settings.commands = spec.optional("cmds", Yaml::texts)?;
            settings.applications = spec.optional("launchApps", Yaml::texts)?;
        } else {
            self.unused_keys(spec, &["cmds", "launchApps"], "the Cluster's cmd and appNames win");
        }
        spec.list("configs").iter().try_for_each(|item| self.application_config(item))
    }

    fn application_config(&mut self, item: &Yaml) -> Result<()> {
        item.only(&["name", "env", "launch", "files", "values", "valuesFiles", "namespace"])?;
        let mut values = None;
        for file in item.list("valuesFiles").iter().filter(|_| !self.syntax_only) {
            let documents = file.checked(|file| {
                yaml_documents(&text::read(&self.beside(file)?, MAX_SIZE)?, file)
            })?;
            documents.iter().for_each(|document| merge(values.get_or_insert_default(), document));
        }
        if let Some(inline) = item.get("values") {
            inline.entries()?;
            merge(values.get_or_insert_default(), &inline.to_json()?);
        }
        let config = AppConfig {
            env: fields::env(item, false)?,
            commands: item
                .optional("launch", |launch| launch.only(&["cmds"])?.require("cmds")?.texts())?,
            values,
            namespace: item.optional("namespace", |name| name.checked(str::parse))?,
        };
        let (name, settings) = (item.require("name")?, &mut self.file.cluster.settings);
        for file in item.list("files") {
            let edit = config::edit(file.only(&["path", "data", "strategy"])?)?;
            settings.edits.push(FileEdit { app_name: Some(name.text()?.into()), ..edit });
        }
        match settings.configs.insert(name.text()?.into(), config) {
            Some(_) => Err(name.error(format!("{} has settings twice", name.text()?))),
            None => Ok(()),
        }
    }
}
