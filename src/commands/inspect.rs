//! `sealift inspect`.

use std::collections::BTreeMap;

use sealift_image::description::{Action, Application, Diagnostic, Launch};
use sealift_image::report::Size;
use sealift_image::{Description, Digest, Image, Input, Node, Platform, Reference, Result, Tree};
use serde::Serialize;

use super::images::Summary;
use crate::app::App;
use crate::ui::printable;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift inspect shop:v1 --files")]
pub(crate) struct Args {
    /// The image's name
    image: Reference,
    /// Show only this platform
    #[arg(long)]
    platform: Option<Platform>,
    /// List every file too
    #[arg(long)]
    files: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: Summary,
    images: Vec<Details<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details<'a> {
    platform: String,
    digest: Digest,
    layers: usize,
    file_count: usize,
    unpacked_size: u64,
    #[serde(flatten)]
    description: Description,
    env: &'a BTreeMap<String, String>,
    labels: &'a BTreeMap<String, String>,
    annotations: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Vec<File>>,
}

#[derive(Serialize)]
struct File {
    path: String,
    kind: &'static str,
    mode: String,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let store = app.store()?;
    let root = store.resolve(&args.image)?;
    let images = match &args.platform {
        Some(platform) => vec![Image::open(&store, &root, platform)?],
        None => Image::open_all(&store, &root)?,
    };
    let summary = Summary::of(&store, args.image.to_string(), &root)?;
    let mut report = Report { summary, images: Vec::new() };
    for image in &images {
        let tree = image.tree()?;
        report.images.push(Details {
            platform: image.platform.to_string(),
            digest: image.digest(),
            layers: image.layers.len(),
            file_count: tree.files().count(),
            unpacked_size: tree.size(),
            description: without_secrets(image.description.clone()),
            env: &image.env,
            labels: &image.labels,
            annotations: &image.annotations,
            files: args.files.then(|| files(&tree)),
        });
    }
    app.show(&report, || {
        let Summary { name, digest, size, signed, .. } = &report.summary;
        let (size, signed) = (Size(*size), if *signed { "yes" } else { "no" });
        let head =
            format!("Name:    {name}\nDigest:  {digest}\nSize:    {size}\nSigned:  {signed}\n");
        printable(&(head + &report.images.iter().map(Details::render).collect::<String>()))
    })
}

fn files(tree: &Tree) -> Vec<File> {
    let describe = |(path, node): (&sealift_image::TreePath, &Node)| {
        let (kind, mode, size, digest, target) = match node {
            Node::Folder { mode } => ("folder", *mode, 0, None, None),
            Node::File(file) => ("file", file.mode, file.size, Some(file.digest), None),
            Node::Link(target) => ("link", 0o777, 0, None, Some(target.to_string())),
        };
        File { path: path.to_string(), kind, mode: format!("{mode:04o}"), size, digest, target }
    };
    tree.iter().map(describe).collect()
}

impl Details<'_> {
    fn render(&self) -> String {
        let Description {
            applications,
            launch,
            container_images,
            packages,
            host_parts,
            inputs,
            preflight_checks,
            collectors,
        } = &self.description;
        let launch = launch.iter().zip(1..).map(|(step, number)| match step {
            Launch::Application(name) => format!("{number}. {name}"),
            Launch::Command(command) => format!("{number}. command {command}"),
        });
        let containers = container_images.iter().map(|image| {
            let reasons = image.reasons.iter().map(|reason| format!("\n  from {reason}"));
            format!("{} ({})", image.name, image.manifest.digest.short())
                + &reasons.collect::<String>()
        });
        let files =
            self.files.iter().flatten().map(|File { path, kind, mode, size, target, .. }| {
                let end = if *kind == "folder" {
                    "/".into()
                } else {
                    target.as_ref().map(|to| format!(" -> {to}")).unwrap_or_default()
                };
                format!("{mode} {size:>11} {path}{end}")
            });
        let pairs =
            |map: &BTreeMap<String, String>| map.iter().map(|(k, v)| format!("{k}={v}")).collect();
        let mut containers: Vec<String> = containers.collect();
        if containers.is_empty() {
            containers.push("none".into());
        }
        let sections: [(&str, Vec<String>); 11] = [
            ("Inputs", inputs.iter().map(render_input).collect()),
            ("Applications", applications.iter().map(render_application).collect()),
            ("Launch order", launch.collect()),
            ("Container images", containers),
            (
                "OS packages",
                packages
                    .iter()
                    .map(|set| format!("{}: {}", set.systems.join(", "), set.install.join(" ")))
                    .collect(),
            ),
            ("Static pods and services", host_parts.iter().map(render_part).collect()),
            ("Preflight checks", preflight_checks.iter().map(render_diagnostic).collect()),
            ("Collectors", collectors.iter().map(render_diagnostic).collect()),
            ("Env", pairs(self.env)),
            ("Labels", pairs(self.labels)),
            ("Files", files.collect()),
        ];
        let Self { platform, digest, layers, file_count, .. } = self;
        let size = Size(self.unpacked_size);
        let mut text = format!(
            "\nPlatform {platform}\n  Digest:  {digest}\n  Layers:  {layers}\n  Files:   {file_count} ({size})\n"
        );
        for (title, items) in sections.iter().filter(|(_, items)| !items.is_empty()) {
            text += &format!("  {title}:\n");
            text.extend(
                items.iter().flat_map(|item| item.lines()).map(|line| format!("    {line}\n")),
            );
        }
        text
    }
}

fn without_secrets(mut description: Description) -> Description {
    let secret = description.inputs.iter_mut().filter(|input| input.secret);
    secret
        .flat_map(|input| &mut input.default)
        .filter(|it| !it.is_empty())
        .for_each(|it| *it = "[secret]".into());
    description
}

fn render_input(input: &Input) -> String {
    let need =
        input.default.as_ref().map_or("required".into(), |default| format!("default {default:?}"));
    let traits: Vec<String> = [
        Some(need),
        input.secret.then(|| "secret".into()),
        input.pattern.as_ref().map(|it| format!("matches {it}")),
    ]
    .into_iter()
    .flatten()
    .collect();
    let places = input
        .chart_values
        .iter()
        .map(|it| format!("\n  sets {} of {}", it.keys.join("."), it.application));
    format!(
        "{} ({}): {}{}",
        input.name,
        traits.join(", "),
        input.description,
        places.collect::<String>()
    )
}

fn render_diagnostic(Diagnostic { name, command, roles, warn }: &Diagnostic) -> String {
    let hosts = if roles.is_empty() { String::new() } else { format!(", on {}", roles.join(", ")) };
    format!("{name}{hosts}{}: {command}", if *warn { ", as a warning" } else { "" })
}

fn render_part(part: &sealift_image::description::HostPart) -> String {
    let hosts = if part.roles.is_empty() { "every host".into() } else { part.roles.join(", ") };
    format!("{} ({}), on {hosts}", part.name, part.file)
}

fn render_application(application: &Application) -> String {
    let provides = application.provides.map(|part| format!(" ({part:?})").to_uppercase());
    let actions = application.actions.iter().map(|action| match action {
        Action::Manifest(path) => format!("\n  manifest {path}"),
        Action::Chart(path) => format!("\n  chart {path}"),
        Action::Script(path) => format!("\n  script {path}"),
        Action::Command(command) => format!("\n  command {command}"),
    });
    application.name.clone() + &provides.unwrap_or_default() + &actions.collect::<String>()
}
