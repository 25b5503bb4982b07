//! `build`, `validate` and `diff`.

mod applications;
mod cache;
mod charts;
mod completeness;
mod containers;
mod copy;
mod downloads;
mod heredocs;
mod inputs;
mod kustomize;
mod packages;
mod remote_charts;
mod run;
mod stages;
mod validate;

use sealift_image::{Image, Node, Store, Tree};
use serde_json::Value;

use crate::support::{Ran, User};

/// The name of what these tests build.
const NAME: &str = "built:v1";

impl User {
    /// Builds `kubefile` with the working folder as its context, and with no network.
    #[track_caller]
    fn builds(&self, kubefile: &str, flags: &str) -> Ran {
        self.builds_online(kubefile, &format!("--offline {flags}"))
    }

    /// For files that name only servers of the test's own.
    #[track_caller]
    fn builds_online(&self, kubefile: &str, flags: &str) -> Ran {
        self.write("Kubefile", kubefile);
        self.types(format!("sealift build -t {NAME} {flags}").trim().replace("  ", " ").as_str())
    }

    fn built_images(&self) -> Vec<Image> {
        let store = Store::open(self.home().join("store")).unwrap();
        Image::open_all(&store, &store.resolve(&NAME.parse().unwrap()).unwrap()).unwrap()
    }

    fn built(&self) -> Image {
        self.built_images().remove(0)
    }

    fn built_tree(&self) -> Tree {
        self.built().tree().unwrap()
    }

    /// Files, links as `name@` and empty folders as `name/`.
    fn listing(&self) -> String {
        let tree = self.built_tree();
        let show = |(path, node): (_, &Node)| match node {
            Node::Folder { .. } => tree.below(path).next().is_none().then(|| format!("{path}/")),
            Node::File(_) => Some(format!("{path}")),
            Node::Link(_) => Some(format!("{path}@")),
        };
        tree.iter().filter_map(show).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn built_file(&self, path: &str) -> String {
        String::from_utf8(self.built_tree().reader().read(path, 1 << 20).unwrap().unwrap()).unwrap()
    }

    fn built_description(&self) -> Value {
        serde_json::to_value(&self.built().description).unwrap()
    }

    fn bundled(&self) -> Vec<String> {
        self.built().description.container_images.iter().map(|i| i.name.to_string()).collect()
    }

    /// Writes a chart named after its `folder`, with `more` in its `Chart.yaml` and one template.
    fn chart(&self, folder: &str, more: &str, template: &str) -> &Self {
        let name = folder.rsplit('/').next().unwrap();
        self.write(
            format!("{folder}/Chart.yaml"),
            format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n{more}"),
        )
        .write(format!("{folder}/templates/main.yaml"), template)
    }

    /// Writes files whose content is their name.
    fn touch(&self, paths: &str) -> &Self {
        paths.split(' ').fold(self, |user, path| user.write(path, path))
    }
}

impl Ran {
    #[track_caller]
    fn warns(self, words: &[&str]) -> Self {
        self.fails(0, words)
    }

    #[track_caller]
    fn says_nothing_of(self, word: &str) -> Self {
        assert!(!self.stderr.contains(word), "{word:?} in:\n{}", self.stderr);
        self
    }
}

fn pod(images: &[&str]) -> String {
    let containers: String = images.iter().map(|image| format!("  - image: {image}\n")).collect();
    format!("apiVersion: v1\nkind: Pod\nspec:\n  containers:\n{containers}")
}

/// A pod that a chart has only if `test` holds.
fn pod_if(test: &str, image: &str) -> String {
    format!("{{{{ if {test} }}}}\n---\n{}{{{{ end }}}}\n", pod(&[image]))
}
