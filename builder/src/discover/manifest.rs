//! The container images that one text names, for certain or by the look of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sealift_image::{Error, Reference, Result};
use serde::{Deserialize, Serialize};

use super::yaml::{self, Yaml};

/// Stands where a template had an action. No image name can hold it.
const BLANK: &str = "__UNRENDERED__/";
const CONTAINERS: &[&str] = &["containers", "initContainers", "ephemeralContainers", "sidecars"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub(super) images: BTreeSet<Reference>,
    /// What may be an image: in a flag, a variable or free text.
    pub(super) suspects: BTreeSet<Reference>,
    /// Why something may have been missed.
    pub(super) doubts: BTreeSet<String>,
}

impl Findings {
    /// Reads a stream of YAML or JSON documents, which may be a Go template.
    pub(super) fn read_manifests(&mut self, text: &str) {
        for (number, document) in yaml::documents(text).into_iter().enumerate() {
            let blanked = blank_actions(document);
            match Yaml::parse(&blanked) {
                Ok(root) => Walk { found: self, seen: HashSet::new() }.node(&root, "", true),
                Err(error) => {
                    if !blanked.contains(BLANK) && !document.contains("{{") {
                        let (number, error) = (number + 1, error.message());
                        self.doubts.insert(format!("document {number} was read by lines: {error}"));
                    }
                    self.read_lines(&blanked);
                }
            }
        }
    }

    fn read_lines(&mut self, text: &str) {
        if text.lines().any(|line| line.trim_end() == "kind: CustomResourceDefinition") {
            return;
        }
        for line in text.lines() {
            let value = line.trim_start_matches([' ', '\t', '-']).strip_prefix("image:");
            match value.and_then(|value| value.split_whitespace().next()) {
                Some(value) if value.contains([':', '/']) => {
                    self.named(value.trim_matches(['"', '\'']))
                }
                _ => self.read_words(line, false),
            }
        }
    }

    /// Looks through a script, a flag or a value. `hinted` says that its name speaks of images.
    pub(super) fn read_words(&mut self, text: &str, hinted: bool) {
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let words = line.split(|c: char| c.is_whitespace() || "=,;\"'[]()".contains(c));
            let mut after_hint = hinted;
            for word in words.filter(|word| !word.is_empty()) {
                let name = versioned(word).filter(|name| after_hint || has_host(word, name));
                self.suspects.extend(name);
                after_hint = hinted || speaks_of_images(word);
            }
        }
    }

    /// Takes the value of a field that is meant for an image.
    fn named(&mut self, value: &str) {
        match value.parse() {
            // Istio puts the real name in when the pod is made.
            _ if value == "auto" => {}
            Ok(name) if !value.contains(BLANK.trim_end_matches('/')) => self.images.extend([name]),
            _ => {
                let shown: String = value.replace(BLANK, "{{...}}").chars().take(200).collect();
                self.doubts
                    .insert(format!("cannot tell which image {shown:?} is; name it with IMAGE"));
            }
        }
    }
}

struct Walk<'a> {
    found: &'a mut Findings,
    /// Aliases lead to a node many times.
    seen: HashSet<(*const Yaml, bool)>,
}

impl Walk<'_> {
    /// `node` is the value of `key`, or an item of it. Where `binding` is false, as in labels
    /// and a ConfigMap's data, a name is only a suspect.
    fn node(&mut self, node: &Yaml, key: &str, binding: bool) {
        match node {
            Yaml::Text(text) => match versioned(text) {
                Some(name) if binding && key.to_lowercase().ends_with("images") => {
                    self.found.images.insert(name);
                }
                _ => self.found.read_words(text, speaks_of_images(key)),
            },
            _ if !self.seen.insert((node, binding)) => {}
            Yaml::List(items) => {
                let mut previous = key;
                for item in items {
                    self.node(item, key, binding);
                    if let Some(text) = item.text() {
                        self.found.read_words(
                            text,
                            previous.starts_with('-') && speaks_of_images(previous),
                        );
                        previous = text;
                    }
                }
            }
            Yaml::Map(_) => self.map(node, key, binding),
        }
    }

    fn map(&mut self, map: &Yaml, above: &str, binding: bool) {
        let kind = map.field(&["kind"]).filter(|_| map.get("apiVersion").is_some());
        if matches!(kind, Some("CustomResourceDefinition" | "Secret")) {
            return;
        }
        if let (Some(name), Some(value)) = (map.field(&["name"]), map.field(&["value"])) {
            self.found.read_words(value, speaks_of_images(name));
        }
        let is_container = CONTAINERS.contains(&above);
        // kustomize's `images` changes names that stand elsewhere.
        let in_parts = is_image_key(above) || above == "images" && map.get("newTag").is_some();
        let mut image = if is_container { map.field(&["image"]).map(Into::into) } else { None };
        image = image.or_else(|| from_parts(map).filter(|_| in_parts));
        if let Some(image) = &image {
            self.take(image, binding, is_container);
        }
        for (key, value) in map.pairs() {
            let free_text =
                ["metadata", "status", "selector", "labels", "annotations"].contains(&key);
            let binding = binding && !free_text && kind != Some("ConfigMap");
            match value.text() {
                _ if key == "openAPIV3Schema" || key == "<<" && image.is_some() => {}
                Some(_)
                    if image.is_some()
                        && ["image", "repository", "name", "reference"].contains(&key) => {}
                Some(text)
                    if is_image_key(key) || above == "images" && versioned(text).is_some() =>
                {
                    self.take(&with_siblings(text, key, map), binding, false);
                }
                _ => self.node(value, if key == "<<" { above } else { key }, binding),
            }
        }
    }

    /// Outside a container, `image` may as well be a disk, a picture or half a name.
    fn take(&mut self, value: &str, binding: bool, is_container: bool) {
        let whole = versioned(value).is_some() || value.contains(BLANK);
        if binding && (is_container || whole) {
            self.found.named(value);
        } else if (whole || value.contains('/')) && !is_file_name(value) {
            self.found.suspects.extend(value.parse().ok());
        }
    }
}

fn speaks_of_images(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_secret = ["secret", "pass", "cred", "auth", "token"].iter().any(|it| word.contains(it));
    (word.contains("image") || word.contains("img")) && !is_secret
}

fn is_image_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-'], "");
    ["image", "imagename", "imageref"].iter().any(|end| key.ends_with(end))
}

fn is_file_name(value: &str) -> bool {
    [".png", ".jpg", ".svg", ".iso", ".img", ".qcow2"].iter().any(|end| value.ends_with(end))
}

/// A name with its own tag or digest, that is no `host:port` and no time of day.
fn versioned(word: &str) -> Option<Reference> {
    let (repository, version) = word.rsplit('/').next()?.split_once([':', '@'])?;
    let is_address =
        !word.contains('/') && repository.contains('.') && version.parse::<u16>().is_ok();
    let is_name = repository.contains(|c: char| c.is_ascii_lowercase());
    word.parse().ok().filter(|_| is_name && !is_address && !word.contains(BLANK))
}

fn has_host(word: &str, name: &Reference) -> bool {
    name.digest().is_some()
        || word.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']))
}

/// `image: { registry, repository, tag }`, as charts and operators write it.
fn from_parts(map: &Yaml) -> Option<String> {
    let name = map.field(&["reference", "newName", "repository", "repo", "name", "image"])?;
    let mut name = match map.field(&["name", "image"]) {
        // Some take the repository for the place, and give the name apart.
        Some(last) if last != name && map.get("newName").is_none() => format!("{name}/{last}"),
        _ => name.into(),
    };
    if let Some(registry) = map.field(&["registry"]) {
        name = format!("{registry}/{name}");
    }
    if versioned(&name).is_none() {
        name.extend(map.field(&["newTag", "tag", "version"]).map(|tag| format!(":{tag}")));
        name.extend(map.field(&["digest"]).map(|digest| format!("@{digest}")));
    }
    Some(name)
}

/// `image: name` beside `version: 1.2`, as many custom resources write it.
fn with_siblings(name: &str, key: &str, map: &Yaml) -> String {
    let own_tag = format!("{key}Tag");
    let shared = ["image", "baseImage"].contains(&key).then(|| map.field(&["tag", "version"]));
    let tag = map.field(&[&own_tag]).or(shared.flatten()).filter(|_| !name.contains([':', '@']));
    match (tag, map.field(&["repository", "registry"])) {
        (Some(tag), Some(place)) => format!("{place}/{name}:{tag}"),
        (Some(tag), None) if name.contains('/') => format!("{name}:{tag}"),
        _ => name.into(),
    }
}

/// The kubelet skips any other file in silence, and reads only the first of several documents.
pub(crate) fn check_pod(text: &str) -> Result<()> {
    let text = blank_actions(text);
    let mut documents: Vec<_> =
        yaml::documents(&text).into_iter().map(Yaml::parse).collect::<Result<_>>()?;
    documents.retain(|document| document.pairs().next().is_some() || document.text().is_some());
    let is_named = |pod: &Yaml| pod.get("metadata").and_then(|it| it.field(&["name"])).is_some();
    match &documents[..] {
        [pod] if pod.field(&["kind"]) == Some("Pod") && is_named(pod) => Ok(()),
        _ => Err(Error::input(
            "a static pod must be exactly one object of kind Pod, with metadata.name",
        )),
    }
}

/// Puts each `{{ .NAME }}` that `env` knows in place, as the runtime will by default.
pub(super) fn fill_in(text: &str, env: &BTreeMap<String, String>) -> String {
    replace_actions(text, |action| {
        env.get(action.trim_matches([' ', '-']).strip_prefix('.')?).cloned()
    })
}

/// Makes a template readable as YAML: a line of actions alone goes, and others leave a blank.
fn blank_actions(text: &str) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (Vec<String>, Vec<String>, Vec<String>) {
        let mut found = Findings::default();
        found.read_manifests(text);
        let names = |set: &BTreeSet<Reference>| {
            Vec::from_iter(set.iter().map(Reference::to_string).collect::<BTreeSet<_>>())
        };
        (names(&found.images), names(&found.suspects), found.doubts.into_iter().collect())
    }

    #[test]
    fn containers_are_found_in_any_style_of_yaml() {
        let (images, suspects, doubts) = read(
            "kind: Pod\nspec:\n  initContainers: [{name: a, image: 'flow:1'}]\n  containers:\n  \
             - &base\n    image: >-\n      folded:2\n  - <<: *base\n  # - image: comment:1\n  \
             - image: bare\n---\n{\"spec\":{\"containers\":[{\"image\":\"json:3\"}]}}",
        );
        assert_eq!(images, ["bare:latest", "flow:1", "folded:2", "json:3"]);
        assert_eq!((suspects.len(), doubts.len()), (0, 0));
    }

    #[test]
    fn custom_resources_give_names_whole_or_in_parts() {
        let (images, ..) = read(
            "spec:\n  cephVersion: {image: r.test/ceph:v18}\n  sidecarImage: r.test/side:1\n  \
             db: {image: {registry: r.test, repository: db, tag: 1.10}}\n  \
             prometheus: {baseImage: r.test/prom, version: v2}\n  \
             driver: {repository: r.test/gpu, image: driver, version: '5'}\n  \
             images: {agent: r.test/agent:1}\n  volume: {image: {reference: r.test/data:1}}\n  \
             machine: {image: ubuntu}\n  logo: {image: web/logo.png}",
        );
        let names =
            ["agent:1", "ceph:v18", "data:1", "db:1.10", "gpu/driver:5", "prom:v2", "side:1"];
        assert_eq!(images, names.map(|name| format!("r.test/{name}")));
    }

    #[test]
    fn a_schema_or_a_secret_names_no_image() {
        let found = read(
            "apiVersion: v1\nkind: CustomResourceDefinition\nspec: {image: {default: r.test/a:1}}\n\
             ---\napiVersion: v1\nkind: Secret\nstringData: {image: r.test/b:1}",
        );
        assert_eq!(found, Default::default());
    }

    #[test]
    fn an_unrendered_template_is_a_doubt_and_its_neighbours_are_found() {
        let (images, _, doubts) = read(
            "spec:\n  containers:\n  {{- if .On }}\n  - image: web:{{ .Tag }}\n  {{- end }}\n  \
             - image: {{ .Image }}\n  - image: $IMAGE\n  - image: fixed:1\n",
        );
        assert_eq!((images, doubts.len()), (vec!["fixed:1".into()], 3));
    }

    #[test]
    fn flags_variables_and_config_maps_give_suspects_and_addresses_do_not() {
        let (images, suspects, _) = read(
            "spec:\n  containers:\n  - args: [--reloader=r.test/reload:1, --helper-image, helper:2, \
             --listen=0.0.0.0:80, --db=db.test:5432, 'http://r.test/a:1', --dns=kube-system/dns:53]\n    \
             env: [{name: AGENT_IMAGE, value: agent:3}, {name: PEER, value: etcd:2379}]\n\
             ---\napiVersion: v1\nkind: ConfigMap\ndata:\n  pod: |\n    image: inner:4\n",
        );
        assert_eq!(images, [""; 0]);
        assert_eq!(suspects, ["agent:3", "helper:2", "inner:4", "r.test/reload:1"]);
    }

    #[test]
    fn a_broken_document_is_read_by_lines_and_said_to_be() {
        let (images, _, doubts) =
            read("a: [\n  image: first:1\n\t}\n---\ncontainers: [image: second:1]");
        assert_eq!((images, doubts.len()), (vec!["first:1".into(), "second:1".into()], 1));
    }

    #[test]
    fn aliases_cannot_multiply_the_work() {
        let levels = (1..60).map(|n| format!("l{n}: &l{n} [*l{0}, *l{0}, *l{0}]\n", n - 1));
        let (images, ..) = read(&format!("l0: &l0 [image: a:1]\n{}", levels.collect::<String>()));
        assert_eq!(images, ["a:1"]);
    }
}
