//! A build from start to end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use sealift_image::foreign::Maker;
use sealift_image::oci::{self, Descriptor, Index};
use sealift_image::registry::Client;
use sealift_image::report::Reporter;
use sealift_image::{Digest, Image, Platform, Reference, Result, Store};
use serde::Serialize;

use crate::cache::Cache;
use crate::files::{Folder, Source};
use crate::kubefile::{Compiler, Evidence, Kubefile, Reading};
use crate::lock::Lock;
use crate::stage::Stage;
use crate::steps::Stages;
use crate::{Dialect, Options, discover, fetch, images, layers};

/// A finished build.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Built {
    pub digest: Digest,
    /// `None` where all dialects read the file alike.
    pub dialect: Option<Dialect>,
    pub layers_written: usize,
    pub layers_reused: usize,
}

/// What all parts of one build share.
pub(crate) struct Session<'a> {
    pub(crate) options: &'a Options,
    pub(crate) reporter: &'a Reporter,
    pub(crate) store: &'a Store,
    /// `None` while validating.
    pub(crate) client: Option<&'a Client>,
    pub(crate) cache: Cache,
    pub(crate) lock: Lock,
    pub(crate) context: Folder,
    pub(crate) reading: Reading,
    file: Kubefile,
    /// Each base is looked for once, however many stages and platforms use it.
    pub(crate) bases: Mutex<BTreeMap<Reference, Result<Descriptor>>>,
    warned: Mutex<BTreeSet<String>>,
}

/// Builds the image and gives it its names in `store`.
pub fn build(
    store: &Store,
    client: &Client,
    options: &Options,
    reporter: &Reporter,
) -> Result<Built> {
    let session = Session::open(store, Some(client), options, reporter)?;
    let transaction = store.begin()?;
    let (mut manifests, mut layers_written, mut layers_reused) = (Vec::new(), 0, 0);
    for platform in &session.platforms() {
        let mut stage = session.stage(platform)?;
        let needs = discover::needs(&session, &stage)?;
        let users = images::bundle(&session, &mut stage, needs)?;
        let (written, reused) = layers::write(&session, &transaction, &mut stage, &users)?;
        (layers_written, layers_reused) = (layers_written + written, layers_reused + reused);
        stage.image.labels.extend(options.labels.clone());
        stage.image.annotations.clone_from(&options.annotations);
        manifests.push(stage.image.write(&transaction)?);
    }
    let root: Descriptor = match &manifests[..] {
        [only] => only.clone(),
        _ => transaction.add_bytes(oci::INDEX, &oci::to_bytes(&Index::new(manifests))?)?,
    };
    transaction.commit(options.names.iter().map(|name| (name.clone(), root.clone())))?;
    if let Err(error) = session.lock.save() {
        reporter.warn(format!("{error}; --lock-file names another place"));
    }
    let dialect = session.reading.dialect;
    Ok(Built { digest: root.digest, dialect, layers_written, layers_reused })
}

impl<'a> Session<'a> {
    pub(crate) fn open(
        store: &'a Store,
        client: Option<&'a Client>,
        options: &'a Options,
        reporter: &'a Reporter,
    ) -> Result<Self> {
        let file = Kubefile::read(&options.file)?;
        let beside = || options.file.with_added_extension("lock");
        let lock = Lock::open(options.lock_file.clone().unwrap_or_else(beside), options.lock)?;
        // What a build writes must not change the next one.
        let home = store.root().parent().filter(|home| home.join("store") == store.root());
        let beside = beside();
        let mut hidden = vec![&lock.path, &beside, store.root()];
        hidden.extend(home.into_iter().chain(options.auth_list.as_deref()));
        let context = Folder::context(&options.context, &hidden)?;
        let has = |pattern| context.matches(pattern).is_ok_and(|found| !found.is_empty());
        let scripts = ["", "*/", "*/*/"].into_iter().flat_map(|above| {
            ["docker", "containerd"].map(|name| format!("{above}scripts/uninstall-{name}.sh"))
        });
        let scripts: Vec<String> = scripts.collect();
        let evidence = Evidence {
            shim_lists: has("images/shim"),
            uninstall_scripts: scripts.iter().any(|pattern| has(pattern)),
        };
        let reading = file.reading(options.dialect, &evidence);
        file.check(&reading, &options.args)?;
        for name in options.args.keys().filter(|name| !file.declares(name)) {
            reporter.warn(format!("no ARG declares {name}, so --build-arg {name} has no effect"));
        }
        let cache = Cache::open(store, !options.no_cache)?;
        let (bases, warned) = Default::default();
        let mut session = Self {
            options,
            reporter,
            store,
            client,
            cache,
            lock,
            context,
            reading,
            file,
            bases,
            warned,
        };
        if let Some(dialect) = session.dialect_of_base() {
            let reason = "its base was made for that";
            session.reading = Reading { dialect: Some(dialect), stated: false, reason };
        }
        if let Reading { dialect: Some(dialect), stated: false, reason } = session.reading
            && dialect != Dialect::New
        {
            let name = options.file.display();
            reporter.note(format!("reading {name} in the {dialect} dialect, because {reason}"));
        }
        Ok(session)
    }

    /// Old sealer cannot build on the others' images, so such a base outweighs the file's looks.
    /// A base that cannot be had is reported when the stage is built.
    fn dialect_of_base(&self) -> Option<Dialect> {
        if self.reading.stated || self.reading.dialect.is_some_and(|it| it != Dialect::Old) {
            return None;
        }
        let platform = self.platforms().pop_first()?;
        let compiler =
            Compiler::new(&self.file, &self.reading, &self.options.args, &platform).ok()?;
        let base = Some(compiler.header(0).ok()?.base).filter(|base| base.text != "scratch")?;
        let root = fetch::base(self, &base.parse().ok()?).ok()?;
        Some(match Image::open(self.store, &root, &platform).ok()?.maker()? {
            Maker::Sealer => Dialect::New,
            Maker::Sealos => Dialect::Sealos,
        })
    }

    /// Sorted, so that their order on the command line does not change the digest.
    pub(crate) fn platforms(&self) -> BTreeSet<Platform> {
        let local = self.options.platforms.is_empty().then(Platform::local);
        self.options.platforms.iter().cloned().chain(local).collect()
    }

    /// The stage that becomes the image, before it has container images or layers.
    pub(crate) fn stage(&self, platform: &Platform) -> Result<Stage> {
        let compiler = Compiler::new(&self.file, &self.reading, &self.options.args, platform)?;
        Stages::new(self, &compiler, platform)?.target()
    }

    pub(crate) fn is_validating(&self) -> bool {
        self.client.is_none()
    }

    /// Warns once, however many platforms come upon the same thing.
    pub(crate) fn warn(&self, place: impl Display, message: impl Display) {
        let warning = format!("{place}: {message}");
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
            self.reporter.warn(warning);
        }
    }
}
