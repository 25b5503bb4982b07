//! The container images that one text of YAML or JSON names, for certain or by the look of it.

use std::collections::HashSet;
use std::rc::Rc;

use sealift_image::{Error, Result};

use super::findings::Findings;
use super::names::{self, Settings, is_image_key, speaks_of_images, versioned};
use super::template::{BLANK, blank_actions};
use crate::yaml::{self, Yaml};

const CONTAINERS: &[&str] = &["containers", "initContainers", "ephemeralContainers", "sidecars"];
/// A ConfigMap may hold a manifest, which has a ConfigMap that holds settings.
const MAX_EMBEDDING: usize = 3;

impl Findings {
    /// Reads a stream of YAML or JSON documents, which may be a Go template.
    pub(super) fn read_manifests(&mut self, text: &str) {
        for (number, document) in yaml::documents(text).into_iter().enumerate() {
            let blanked = blank_actions(document);
            let mut walk = Walk { found: self, seen: HashSet::new(), embedding: 0 };
            match Yaml::parse(&blanked) {
                Ok(root) => walk.node(&root, "", Scope::TOP),
                Err(error) => {
                    if !blanked.contains(BLANK) && !document.contains("{{") {
                        let (number, error) = (number + 1, error.message());
                        walk.found
                            .doubts
                            .insert(format!("document {number} was read by lines: {error}"));
                    }
                    walk.lines(&blanked, Scope::TOP);
                }
            }
        }
    }
}

struct Walk<'a> {
    found: &'a mut Findings,
    /// Aliases lead to a node many times.
    seen: HashSet<(*const Yaml, Standing)>,
    /// How many strings the present document lies in.
    embedding: usize,
}

/// What a name that is found counts for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Standing {
    Certain,
    /// As in annotations and a ConfigMap's data.
    Inferred,
    SwitchedOff,
}

/// What holds for a node because of the maps around it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    standing: Standing,
    /// The map whose `hub` and `tag` complete a bare name, as in Istio.
    hub: Option<&'a Yaml>,
}

impl Scope<'_> {
    const TOP: Self = Self { standing: Standing::Certain, hub: None };

    fn unsure(self) -> Self {
        if self.standing == Standing::Certain {
            Self { standing: Standing::Inferred, ..self }
        } else {
            self
        }
    }
}

impl Walk<'_> {
    /// `node` is the value of `key`, or an item of it.
    fn node(&mut self, node: &Yaml, key: &str, scope: Scope) {
        match node {
            Yaml::Text(text)
                if versioned(text).is_some() && key.to_lowercase().ends_with("images") =>
            {
                self.named(text, scope)
            }
            Yaml::Text(text) if !text.contains(['\n', '{']) => self.words(text, key, scope),
            _ if !self.seen.insert((node, scope.standing)) => {}
            Yaml::Text(text) => self.embedded(text, key, scope.unsure()),
            Yaml::List(items) => self.list(items, key, scope),
            Yaml::Map(_) => self.map(node, key, scope),
        }
    }

    /// A string may be a file of its own: YAML, JSON, a template of those, or anything else.
    fn embedded(&mut self, text: &str, key: &str, scope: Scope) {
        for document in yaml::documents(text) {
            let root =
                (self.embedding < MAX_EMBEDDING).then(|| Yaml::parse(document).ok()).flatten();
            // A script with a colon in it passes for a map.
            let is_data = |root: &Rc<Yaml>| {
                root.text().is_none() && root.pairs().all(|(key, _)| !key.contains([' ', '=']))
            };
            let mut inner =
                Walk { found: self.found, seen: HashSet::new(), embedding: self.embedding + 1 };
            match root.filter(is_data) {
                Some(root) => inner.node(&root, key, scope),
                None => {
                    inner.lines(document, scope);
                    inner.words(document, key, scope);
                }
            }
        }
    }

    fn lines(&mut self, text: &str, scope: Scope) {
        if text.lines().any(|line| line.trim_end() == "kind: CustomResourceDefinition") {
            return;
        }
        for line in text.lines() {
            let value = line.trim_start_matches([' ', '\t', '-']).strip_prefix("image:");
            match value.and_then(|value| value.split_whitespace().next()) {
                Some(value) if value.contains([':', '/']) => {
                    self.named(value.trim_matches(['"', '\'']), scope)
                }
                _ => self.words(line, "", scope),
            }
        }
    }

    fn list(&mut self, items: &[Rc<Yaml>], key: &str, scope: Scope) {
        items.iter().for_each(|item| self.node(item, key, scope));
        let variables =
            items.iter().filter_map(|item| item.field(&["name"]).zip(item.field(&["value"])));
        let flags = items.iter().enumerate().filter_map(|(at, item)| {
            let flag = item.text().filter(|text| text.starts_with('-'))?;
            let next =
                || Some((flag, items.get(at + 1)?.text().filter(|text| !text.starts_with('-'))?));
            flag.split_once('=').or_else(next)
        });
        let pairs: Vec<(&str, &str)> = variables.chain(flags).collect();
        let settings = Settings::new(pairs.iter().copied());
        // The others are read whole, as a registry beside them may complete them.
        for (name, value) in
            pairs.iter().filter(|(name, value)| !is_image_key(name) || versioned(value).is_none())
        {
            self.words(value, name, scope);
        }
        settings.images().for_each(|image| self.guess(&image, scope));
    }

    fn map<'m>(&mut self, map: &'m Yaml, above: &str, mut scope: Scope<'m>) {
        let kind = map.field(&["kind"]).filter(|_| map.get("apiVersion").is_some());
        if let Some(kind) = kind.filter(|_| scope.standing == Standing::Certain) {
            self.found.note_object(map, kind);
        }
        if matches!(kind, Some("CustomResourceDefinition" | "Secret")) {
            return;
        }
        let is_container = CONTAINERS.contains(&above);
        let says =
            |keys, word: &str| map.field(keys).is_some_and(|it| it.eq_ignore_ascii_case(word));
        // The keys of a ConfigMap have nothing to do with each other.
        if above != "data" && (says(&["enabled", "enable"], "false") || says(&["disabled"], "true"))
        {
            scope.standing = Standing::SwitchedOff;
        }
        let has_hub = |map: &&Yaml| map.field(&["hub"]).and(map.field(&["tag"])).is_some();
        scope.hub =
            [Some(map), map.get("global")].into_iter().flatten().find(has_hub).or(scope.hub);

        // kustomize's `images` changes names that stand elsewhere.
        let in_parts =
            is_image_key(above) || above == "images" && map.field(&["newTag", "digest"]).is_some();
        let mut image = if is_container { map.field(&["image"]).map(Into::into) } else { None };
        image = image.or_else(|| from_parts(map).filter(|_| in_parts));
        match &image {
            Some(image) if is_container => self.named(image, scope),
            Some(image) => self.field(image, "image", map, scope),
            None => {}
        }
        let texts = || map.pairs().filter_map(|(key, value)| Some((key, value.text()?)));
        if texts().any(|(key, _)| speaks_of_images(key))
            && !texts().any(|(key, _)| is_image_key(key))
        {
            Settings::new(texts()).images().for_each(|image| self.guess(&image, scope));
        }
        for (key, value) in map.pairs() {
            let free_text =
                ["metadata", "status", "selector", "labels", "annotations"].contains(&key);
            let scope = if free_text || kind == Some("ConfigMap") { scope.unsure() } else { scope };
            match value.text() {
                _ if key == "openAPIV3Schema" || key == "<<" && image.is_some() => {}
                // That is the object as it once was.
                _ if key == "kubectl.kubernetes.io/last-applied-configuration" => {}
                Some(_)
                    if image.is_some()
                        && ["image", "repository", "name", "reference"].contains(&key) => {}
                Some(text)
                    if is_image_key(key) && !text.contains('\n')
                        || above == "images" && versioned(text).is_some() =>
                {
                    self.field(&with_siblings(text, key, map), key, map, scope);
                }
                _ => self.node(value, if key == "<<" { above } else { key }, scope),
            }
        }
    }

    /// Outside a container, a field named after images may hold a disk, a picture or half a name.
    fn field(&mut self, value: &str, key: &str, map: &Yaml, scope: Scope) {
        if versioned(value).is_some()
            || value.contains(BLANK) && scope.standing == Standing::Certain
        {
            return self.named(value, scope);
        }
        let of_hub = |key| map.field(&[key]).or_else(|| scope.hub?.field(&[key]));
        if let Some((hub, tag)) = of_hub("hub").zip(of_hub("tag")).filter(|_| !value.contains('/'))
        {
            let variant =
                of_hub("variant").map(|variant| format!("-{variant}")).unwrap_or_default();
            return self.guess(&format!("{hub}/{value}:{tag}{variant}"), scope);
        }
        let is_beside = |(other, _): &(&str, &str)| !is_image_key(other);
        let others =
            map.pairs().filter_map(|(key, value)| Some((key, value.text()?))).filter(is_beside);
        // With no more to go by, `image: ubuntu` is as likely a virtual machine's.
        for image in Settings::new(others.chain([(key, value)]))
            .images()
            .filter(|it| it.contains(value) && !it.contains(BLANK))
        {
            match names::unversioned(&image) {
                Some(name)
                    if key == "image"
                        && !image.contains('/')
                        && scope.standing != Standing::SwitchedOff =>
                {
                    self.found.suspects.extend([name])
                }
                _ => self.guess(&image, scope),
            }
        }
    }

    /// Takes what a setting that is named after an image comes to.
    fn guess(&mut self, value: &str, scope: Scope) {
        if value.contains(BLANK)
            || value.contains("$(")
            || versioned(value).or(names::unversioned(value)).is_some()
        {
            self.named(value, scope.unsure());
        }
    }

    fn words(&mut self, text: &str, key: &str, scope: Scope) {
        names::in_words(text, key)
            .iter()
            .for_each(|name| self.named(&name.qualified(), scope.unsure()));
    }

    /// Takes the value of a field that is meant for an image.
    fn named(&mut self, value: &str, scope: Scope) {
        let name = value.parse().ok().filter(|_| !value.contains(BLANK.trim_end_matches('/')));
        match (name, scope.standing) {
            // Istio puts the real name in when the pod is made.
            _ if value == "auto" => {}
            (name, Standing::SwitchedOff) => self.found.switched_off.extend(name),
            (Some(name), Standing::Certain) => self.found.images.extend([name]),
            (Some(name), Standing::Inferred) => self.found.inferred.extend([name]),
            (None, _) => {
                let shown: String = value.replace(BLANK, "{{...}}").chars().take(200).collect();
                self.found.doubts.insert(format!("cannot tell which image {shown:?} is"));
            }
        }
    }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sealift_image::Reference;

    use super::*;

    /// The certain names, the inferred ones, and the doubts.
    fn read(text: &str) -> (Vec<String>, Vec<String>, Vec<String>) {
        let mut found = Findings::default();
        found.read_manifests(text);
        let names = |set: &BTreeSet<Reference>| {
            Vec::from_iter(set.iter().map(Reference::to_string).collect::<BTreeSet<_>>())
        };
        (names(&found.images), names(&found.inferred), found.doubts.into_iter().collect())
    }

    #[test]
    fn containers_are_found_in_any_style_of_yaml() {
        let (images, inferred, doubts) = read(
            "kind: Pod\nspec:\n  initContainers: [{name: a, image: 'flow:1'}]\n  containers:\n  \
             - &base\n    image: >-\n      folded:2\n  - <<: *base\n  # - image: comment:1\n  \
             - image: bare\n---\n{\"spec\":{\"containers\":[{\"image\":\"json:3\"}]}}",
        );
        assert_eq!(images, ["bare:latest", "flow:1", "folded:2", "json:3"]);
        assert_eq!((inferred.len(), doubts.len()), (0, 0));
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
    fn flags_variables_and_config_maps_name_images_and_addresses_do_not() {
        let (images, inferred, _) = read(
            "spec:\n  containers:\n  - args: [--reloader=r.test/reload:1, --helper-image, helper:2, \
             --listen=0.0.0.0:80, --db=db.test:5432, 'http://r.test/a:1', --dns=kube-system/dns:53]\n    \
             env: [{name: AGENT_IMAGE, value: agent:3}, {name: PEER, value: etcd:2379}]\n\
             ---\napiVersion: v1\nkind: ConfigMap\ndata:\n  pod: |\n    image: inner:4\n",
        );
        assert_eq!(images, [""; 0]);
        assert_eq!(inferred, ["agent:3", "helper:2", "inner:4", "r.test/reload:1"]);
    }

    #[test]
    fn a_name_with_no_tag_or_in_parts_is_put_together_from_the_settings_beside_it() {
        let (_, inferred, doubts) = read(
            "containers:\n- args: [--helper-image, busybox, --side-image=r.test/side, --side-image-tag=2, \
             --pull-image=true, '--taint=gpu.test/gpu:NoSchedule']\n  \
             env: [{name: DB_IMAGE_REPOSITORY, value: team/db}, {name: DB_IMAGE_TAG, value: '1.10'}, \
             {name: IMAGE_REGISTRY, value: r.test}, {name: OS_IMAGE, value: ubuntu}, \
             {name: IMAGE_PULL_SECRET, value: 'a:b'}, {name: LATE_IMAGE, value: $(REPO)/late}]",
        );
        assert_eq!(inferred, ["busybox:latest", "r.test/side:2", "r.test/team/db:1.10"]);
        assert_eq!(doubts, [r#"cannot tell which image "r.test/$(REPO)/late" is"#]);
    }

    #[test]
    fn files_in_config_maps_and_annotations_are_read_as_yaml_or_json() {
        let (images, inferred, _) = read(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  annotations: {a.test/sidecar: '{\"image\": \"noted:1\"}'}\n\
             data:\n  pod: |\n    spec:\n      containers:\n      - image: bare\n  \
             mesh: '{\"global\": {\"hub\": \"r.test/m\", \"tag\": \"3\"}, \"proxy\": {\"image\": \"proxy\"}}'\n  \
             script: |\n    echo usage: none\n    ctr pull r.test/pulled:4\n",
        );
        assert_eq!(images, [""; 0]);
        assert_eq!(inferred, ["bare:latest", "noted:1", "r.test/m/proxy:3", "r.test/pulled:4"]);
    }

    #[test]
    fn the_keys_of_a_config_map_give_names_in_parts_and_neither_logins_nor_addresses() {
        let (_, inferred, _) = read(
            "apiVersion: v1\nkind: ConfigMap\ndata: {enabled: 'false', X_IMAGE_REPOSITORY: r.test/x, X_IMAGE_TAG: '3', \
             IMAGE_REGISTRY_LOGIN: 'ann:sesame', IMAGE_SERVICE: 'proxy:8080'}",
        );
        assert_eq!(inferred, ["r.test/x:3"]);
    }

    #[test]
    fn a_part_that_is_switched_off_names_no_image_at_any_depth() {
        let found = read(
            "spec:\n  a: {enabled: false, image: r.test/a:1, deep: {env: [{name: X_IMAGE, value: $(X)}], image: b:1}}\n  \
             c: {enabled: true, image: r.test/c:1}",
        );
        assert_eq!(found, (vec!["r.test/c:1".into()], vec![], vec![]));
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
