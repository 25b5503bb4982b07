//! Running a hook on a host, with the files that it brings from this machine.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use sealift_image::layer::{Compression, LayerWriter};
use sealift_image::{LinkTarget, Result, Store, Tree, TreePath};

use crate::agent::hook::RunHook;
use crate::agent::request::Request;
use crate::clusterfile::materials::{name_of, walk};
use crate::distribution;
use crate::spec::env::Env;
use crate::state::hooks::BoundHook;
use crate::state::member::Member;
use crate::state::record::Record;

/// They are delivered as an image is, into a slot of their own.
pub(crate) const MATERIALS_SLOT: &str = "materials";

/// A tree with a folder for each hook. Its layer has no name in the store, so `prune` frees it.
pub(crate) fn pack<'a>(store: &Store, hooks: impl Iterator<Item = &'a BoundHook>) -> Result<Tree> {
    let transaction = store.begin()?;
    let mut layer = LayerWriter::new(&transaction, Compression::Zstd)?;
    for BoundHook { hook, id, .. } in hooks {
        let folder = TreePath::new(id)?;
        layer.add_folder(&folder, 0o700)?;
        for material in &hook.materials {
            walk(material, &folder.join(name_of(material)?)?, &mut |source, place, kind| {
                let mode = kind.permissions().mode() & 0o777;
                if kind.is_dir() {
                    layer.add_folder(place, mode)
                } else if kind.is_file() {
                    layer.add_file(place, mode, kind.len(), File::open(source)?).map(drop)
                } else {
                    let target = fs::read_link(source)?;
                    layer.add_link(place, &LinkTarget::new(target.as_os_str().as_bytes())?)
                }
            })?;
        }
    }
    let layer = layer.finish()?;
    transaction.commit([])?;
    let mut tree = Tree::default();
    tree.apply(store, &layer).map(|()| tree)
}

impl BoundHook {
    /// `admin` is the environment in which kubectl works; `timeout` holds unless the hook has its own.
    pub(crate) fn request(
        &self,
        record: &Record,
        member: &Member,
        admin: Vec<(String, String)>,
        timeout: Duration,
    ) -> Result<Request> {
        let Self { hook, slot, id } = self;
        let paths = record.paths();
        let Env(env) = distribution::variables(record)?.env(slot, member);
        let admin = admin.into_iter().filter(|_| member.is_master());
        Ok(Request::Hook(RunHook {
            stem: paths.hook(id),
            script: hook.run.clone(),
            release: paths.release(slot),
            materials: (!hook.materials.is_empty())
                .then(|| format!("{}/{id}", paths.release(MATERIALS_SLOT))),
            symlink: hook.link.as_deref().map(Into::into),
            env: admin.chain([("PATH".into(), paths.path())]).chain(env).collect(),
            timeout: hook.timeout.map_or(timeout, Duration::from_secs),
        }))
    }
}
