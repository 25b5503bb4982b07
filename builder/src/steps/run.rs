//! RUN: the tree on disk, a confined command, and what it changed as a cached layer.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealift_image::layer::{Entry, Layer, LayerReader};
use sealift_image::{Context, Error, Platform, Result, Tree, TreePath};

use crate::cache;
use crate::files::{self, File, Files, Folder, Item, Source};
use crate::kubefile::Run;
use crate::lock::Kind;
use crate::sandbox::{self, Sandbox};
use crate::session::Session;
use crate::stage::Stage;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NAME_LOOKUP: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// Programs, their libraries, and what they need to reach a server. No home and no key.
const MACHINE: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
];
/// Where the image is while the machine's programs are in use.
const IMAGE: &str = "/image";

/// `ordinal` tells a stage's RUNs from those of others in the lock file.
pub(super) fn apply(
    session: &Session,
    stage: &mut Stage,
    run: &Run,
    platform: &Platform,
    ordinal: (usize, usize),
) -> Result<()> {
    let has_shell = stage.files.find(b"bin/sh")?.is_some();
    let machine = run.machine_programs.unwrap_or(!has_shell);
    if !machine && !has_shell && run.command[0] == "/bin/sh" {
        return Err(Error::input("RUN needs a shell in the image, and there is no /bin/sh")
            .with_help(
                "run it in a stage that has one and COPY --from there; under --dialect old, \
             RUN uses this machine's programs",
            ));
    }
    // The machine's own platform is left out, so that a lock file serves on any.
    let env: BTreeMap<_, _> = run.env.iter().filter(|(name, _)| !is_about_builder(name)).collect();
    let what = (&run.command, env, &run.folder, run.network, machine);
    let pin = format!("{platform} {}", cache::key("run", &(&what, ordinal))?.short());
    session.lock.text(Kind::Runs, &pin)?;

    let inputs = (&what, stage.files.digest()?);
    let network = run.network && !session.options.offline;
    let key = |network: bool| cache::key("run result", &(&inputs, network));
    let cache = &session.cache;
    let layer = match cache.layer(key(run.network)?).or(cache.layer(key(network)?)) {
        Some(layer) => layer,
        None => {
            let line = run.command.last().map_or("", String::as_str);
            let program =
                line.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
            let task = session.reporter.task(platform, format!("RUN {program}"));
            let scratch = session.store.scratch_folder()?;
            let layer = execute(session, &stage.files, run, (machine, network), scratch.path());
            files::unlock(scratch.path()).context("cannot clear up after RUN")?;
            let layer = layer?;
            cache.remember(key(network)?, &layer)?;
            task.finish("");
            layer
        }
    };
    let moved = session.lock.pin(Kind::Runs, &pin, layer.diff_id);
    if moved.context("this RUN gave another result")?.is_some() {
        session.warn(
            session.lock.path.display(),
            format!("a RUN gave another result, now pinned as {pin}"),
        );
    }

    for entry in LayerReader::open(&cache.blobs, &layer)?.1 {
        if let Entry::Remove { path } = entry {
            stage.files.remove(path);
        }
    }
    let mut tree = Tree::default();
    tree.apply(&cache.blobs, &layer)?;
    Files::of(&Arc::new(tree))
        .iter()
        .try_for_each(|(path, item)| stage.files.put(path.clone(), item.clone()))
}

fn is_about_builder(name: &str) -> bool {
    ["BUILDPLATFORM", "BUILDOS", "BUILDARCH", "BUILDVARIANT"].contains(&name)
}

fn execute(
    session: &Session,
    files: &Files,
    run: &Run,
    (machine, network): (bool, bool),
    scratch: &Path,
) -> Result<Layer> {
    let [image, temporary, root] = ["image", "tmp", "root"].map(|name| scratch.join(name));
    [&image, &temporary, &root].into_iter().try_for_each(std::fs::create_dir)?;
    let mut env = BTreeMap::from(
        // Only root exists in there, and GNU tar fails where it cannot give a file to its owner.
        [("PATH", PATH), ("HOME", "/tmp"), ("TAR_OPTIONS", "--no-same-owner")]
            .map(|(k, v)| (k.into(), v.into())),
    );
    let proxies =
        ["http_proxy", "https_proxy", "no_proxy"].map(|n| [n.into(), n.to_uppercase()]).concat();
    env.extend(
        proxies
            .into_iter()
            .filter_map(|name: String| Some((name.clone(), std::env::var(name).ok()?))),
    );
    let mut sandbox = Sandbox { command: run.command.clone(), network, ..Sandbox::default() };
    let search_path = std::env::var("PATH").unwrap_or_default();
    let lookup = NAME_LOOKUP.into_iter().filter(|path| network && Path::new(path).exists());

    let mut files = files.clone();
    if machine {
        let is_programs = |folder: &&str| folder.starts_with('/') && folder.ends_with("bin");
        let own: Vec<&str> = search_path.split(':').filter(is_programs).collect();
        env.insert(
            "PATH".into(),
            format!("{}:{PATH}:{IMAGE}/bin", own.join(":")).trim_start_matches(':').into(),
        );
        let shown = MACHINE
            .iter()
            .copied()
            .chain(own)
            .chain(lookup)
            .filter(|path| Path::new(path).exists());
        for path in shown.map(PathBuf::from) {
            if !sandbox.read_only.iter().any(|(above, _)| path.starts_with(above)) {
                sandbox.read_only.push((path.clone(), path));
            }
        }
        sandbox.writable = vec![(image.clone(), IMAGE.into()), (temporary, "/tmp".into())];
        (sandbox.root, sandbox.folder) = (root, format!("{IMAGE}{}", run.folder).into());
        (sandbox.devices, sandbox.processes) = ("/dev".into(), "/proc".into());
    } else {
        if files.get("tmp").is_none() {
            sandbox.writable.push((temporary, mount_point(&mut files, "/tmp", Item::FOLDER)?));
        }
        for path in lookup {
            let point = mount_point(&mut files, path, Item::File(File::bytes("")))?;
            sandbox.read_only.push((path.into(), point));
        }
        sandbox.devices = mount_point(&mut files, "/dev", Item::FOLDER)?;
        sandbox.processes = mount_point(&mut files, "/proc", Item::FOLDER)?;
        (sandbox.root, sandbox.folder) = (image.clone(), run.folder.clone().into());
        sandbox.root_is_writable = true;
    }
    env.extend(run.env.clone());
    sandbox.env = env;

    files.write_to(&image)?;
    let before = Files::read(&Folder::exact(&image)?)?;
    sandbox::run(&sandbox, scratch)?;
    let after = Files::read(&Folder::exact(&image)?)?;
    let changed =
        after.iter().filter(|(path, now)| !before.get(path).is_some_and(|was| is_same(was, now)));
    let paths =
        changed.map(|(path, _)| path).chain(after.lacks(before.iter().map(|(path, _)| path)));
    let paths: Vec<&TreePath> = paths.collect();
    session.cache.add_layer(&files::entries(&after, &paths))
}

/// Makes a place to mount on. Links are followed here, where they cannot lead out of the image.
fn mount_point(files: &mut Files, path: &str, stub: Item) -> Result<PathBuf> {
    let (path, there) = files.resolve(path.as_bytes())?;
    if there.is_none() {
        files.put(TreePath::new(&path)?, stub)?;
    }
    Ok(Path::new("/").join(OsStr::from_bytes(&path)))
}

fn is_same(was: &Item, now: &Item) -> bool {
    match (was, now) {
        (Item::File(was), Item::File(now)) => was.stamp() == now.stamp() && was.mode == now.mode,
        (Item::Folder { mode: was }, Item::Folder { mode: now }) => was == now,
        (Item::Link(was), Item::Link(now)) => was == now,
        _ => false,
    }
}
