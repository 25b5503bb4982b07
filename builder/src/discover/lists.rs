//! Lists of container images.

use sealift_image::registry::{Credentials, Host};
use sealift_image::{Context, Error, Location, Reference, Result};

use crate::yaml::Yaml;

/// One name a line, with `#` comments. `read` makes an entry of a line.
pub(super) fn lines<T>(file: &str, text: &str, read: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let mut entries = Vec::new();
    for (number, line) in text.lines().enumerate() {
        let entry = line.split('#').next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        if !entry.is_empty() {
            let column = line.chars().take_while(|c| c.is_whitespace()).count() + 1;
            let at =
                Location { file: file.into(), line: number + 1, column, text: Some(line.into()) };
            entries.push(read(entry).map_err(|error| error.at(at))?);
        }
    }
    Ok(entries)
}

/// One entry of `imageListWithAuth.yaml`.
pub(crate) struct Private {
    pub(crate) registry: Host,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) images: Vec<Reference>,
}

pub(super) fn private(file: &str, text: &str) -> Result<Vec<Private>> {
    let read = || {
        let root = Yaml::parse(text)?;
        if root.text().is_some() || root.pairs().next().is_some() {
            return Err(Error::input(
                "it must be a list of registry, username, password and images",
            ));
        }
        root.items().iter().map(|entry| section(entry)).collect::<Result<_>>()
    };
    read().with_context(|| format!("cannot read {file}"))
}

fn section(entry: &Yaml) -> Result<Private> {
    let known = ["registry", "username", "password", "images"];
    if entry.pairs().any(|(key, _)| !known.contains(&key)) {
        return Err(Error::input(format!(
            "an entry has a key that is not one of {}",
            known.join(", ")
        )));
    }
    let registry: Host = entry.field(&["registry"]).unwrap_or("docker.io").parse()?;
    let name = |text: &str| {
        let first = text.split_once('/').map_or("", |(first, _)| first);
        let has_host = first.contains(['.', ':']) || first == "localhost";
        if has_host { text.parse() } else { format!("{}/{text}", registry.as_str()).parse() }
    };
    let listed = entry.get("images").map_or(&[][..], Yaml::items);
    let images = listed.iter().filter_map(|image| image.text()).map(name).collect::<Result<_>>()?;
    let password = match entry.get("password") {
        Some(Yaml::Text(password)) => password.as_str(),
        _ => "",
    };
    let credentials = entry.field(&["username"]).map(|user| Credentials::password(user, password));
    Ok(Private { registry, credentials, images })
}
