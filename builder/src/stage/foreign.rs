//! Bases that sealer or sealos made.

use std::collections::BTreeMap;

use sealift_image::description::{Action, Application, Capability};
use sealift_image::{ImageContent, Result, TreePath, oci};
use serde::Deserialize;

use crate::Dialect;

const SEALER: &str = "sealer.image.extension";

#[derive(Deserialize)]
struct Extension {
    applications: Option<Vec<App>>,
}

#[derive(Deserialize)]
struct App {
    name: String,
    #[serde(rename = "type", default)]
    kind: String,
    files: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cmds: Option<Vec<String>>,
}

/// The dialect of the tool that made `image`, where it shows.
pub(crate) fn dialect(image: &ImageContent) -> Option<Dialect> {
    if image.annotations.contains_key(SEALER) {
        return Some(Dialect::New);
    }
    image.labels.contains_key("sealos.io.type").then_some(Dialect::Sealos)
}

/// Takes over the applications of a base of sealer's, and not its launch list, as sealer does.
pub(super) fn inherit(image: &mut ImageContent) -> Result<()> {
    let Some(json) = image.annotations.get(SEALER) else { return Ok(()) };
    let Extension { applications } =
        oci::parse(json.as_bytes(), format_args!("the annotation {SEALER}"))?;
    for App { name, kind, files, env, cmds } in applications.unwrap_or_default() {
        let folder = TreePath::new(format!("application/apps/{name}"))?;
        let files = files.iter().flatten().map(|file| folder.join(file));
        let actions = match (cmds.filter(|words| !words.is_empty()), kind.as_str()) {
            (Some(words), _) => vec![Action::Command(words.join(" "))],
            (None, "helm") => vec![Action::Chart(folder.clone())],
            (None, "shell") => files.map(|path| path.map(Action::Script)).collect::<Result<_>>()?,
            (None, _) => files.map(|path| path.map(Action::Manifest)).collect::<Result<_>>()?,
        };
        let provides = [Capability::Cni, Capability::Csi]
            .into_iter()
            .find(|&capability| image.labels.contains_key(&label(capability, &name)));
        let env = env.unwrap_or_default();
        image.description.applications.push(Application { name, folder, actions, env, provides });
    }
    Ok(())
}

/// The label by which sealer says what an application provides.
pub(super) fn label(capability: Capability, application: &str) -> String {
    let kind = if capability == Capability::Cni { "cni" } else { "csi" };
    format!("cluster.alpha.sealer.io/kube-{kind}-{application}")
}
