//! The document that holds RKE2's `config.yaml` and `registries.yaml`.

use sealift_image::Result;
use serde_json::{Map, Value};

use super::{Reader, fields};
use crate::spec::rke2::{DECIDED, Rke2Settings};
use crate::yaml::Yaml;

pub(super) const KIND: &str = "RKE2Configuration";

impl Reader {
    pub(super) fn rke2(&mut self, document: &Yaml) -> Result<()> {
        let Some(spec) = fields::spec(document)? else { return Ok(()) };
        spec.only(&["config", "server", "agent", "registries"])?;
        spec.optional("registries", |it| it.only(&["mirrors", "configs"]).map(drop))?;
        let file =
            |key| Ok::<_, sealift_image::Error>(spec.optional(key, keys)?.unwrap_or_default());
        self.file.cluster.settings.rke2 = Some(Rke2Settings {
            config: file("config")?,
            server: file("server")?,
            agent: file("agent")?,
            registries: file("registries")?,
        });
        Ok(())
    }
}

fn keys(file: &Yaml) -> Result<Map<String, Value>> {
    let entry = |(key, value): &(Yaml, Yaml)| {
        let name = key.text()?;
        match DECIDED.iter().find(|(decided, _)| *decided == name) {
            Some((_, help)) => Err(key.error(format!("sealift decides {name}")).with_help(*help)),
            None => Ok((name.into(), value.to_json()?)),
        }
    };
    file.entries()?.iter().map(entry).collect()
}
