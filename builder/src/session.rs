//! What all parts of one build share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use sealift_image::oci::Descriptor;
use sealift_image::registry::Client;
use sealift_image::report::Reporter;
use sealift_image::{Error, Platform, Reference, Result, Store};

use crate::Options;
use crate::cache::Cache;
use crate::files::{Folder, Source};
use crate::gaps::Gaps;
use crate::kubefile::{Compiler, Evidence, Kubefile, Reading, Word};
use crate::lock::Lock;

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
    pub(crate) file: Kubefile,
    /// Each base is looked for once, however many stages and platforms use it.
    pub(crate) bases: Mutex<BTreeMap<Reference, Result<Descriptor>>>,
    pub(crate) gaps: Gaps,
    said: Mutex<BTreeSet<String>>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        store: &'a Store,
        client: Option<&'a Client>,
        options: &'a Options,
        reporter: &'a Reporter,
    ) -> Result<Self> {
        let file = Kubefile::read(&options.file)?;
        let beside = || options.file.with_added_extension("lock");
        let lock = Lock::open(options.lock_file.clone().unwrap_or_else(beside), options.lock)?;
        // What a build writes must not change the next one, and a secret must not travel.
        let home = store.root().parent().filter(|home| home.join("store") == store.root());
        let beside = beside();
        let signing_key = options.context.join("cosign.key");
        let mut hidden = vec![&lock.path, &beside, store.root(), &signing_key];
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
        let (bases, gaps, said) = Default::default();
        Ok(Self {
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
            gaps,
            said,
        })
    }

    /// Sorted, so that their order on the command line does not change the digest.
    pub(crate) fn platforms(&self) -> BTreeSet<Platform> {
        let local = self.options.platforms.is_empty().then(Platform::local);
        self.options.platforms.iter().cloned().chain(local).collect()
    }

    pub(crate) fn compiler(&self, platform: &Platform) -> Result<Compiler<'_>> {
        Compiler::new(&self.file, &self.reading, &self.options.args, &self.options.names, platform)
    }

    pub(crate) fn is_validating(&self) -> bool {
        self.client.is_none()
    }

    /// Warns once, however many platforms come upon the same thing.
    pub(crate) fn warn(&self, place: impl Display, message: impl Display) {
        self.unless_said(place, message).into_iter().for_each(|text| self.reporter.warn(text));
    }

    pub(crate) fn note(&self, place: impl Display, message: impl Display) {
        self.unless_said(place, message).into_iter().for_each(|text| self.reporter.note(text));
    }

    fn unless_said(&self, place: impl Display, message: impl Display) -> Option<String> {
        let text = format!("{place}: {message}");
        self.said
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(text.clone())
            .then_some(text)
    }

    /// Warns of the gaps so far, or fails with them if the build is strict.
    pub(crate) fn report_gaps(&self, reviewed: &[Word]) -> Result<()> {
        self.gaps.report(reviewed, self.options.strict || self.file.is_strict(), self.reporter)
    }

    /// The way to the network, unless the build must do without.
    pub(crate) fn client(&self) -> Result<&Client> {
        self.client.filter(|_| !self.options.offline).ok_or_else(|| {
            Error::failed("it is not in the cache, and the build is offline")
                .with_help("build once without --offline")
        })
    }

    pub(crate) fn warn_if_floating(&self, place: impl Display, name: &Reference) {
        if name.tag() == Some("latest") && name.digest().is_none() {
            self.warn(place, format!("{name} is a floating tag; name a version or a digest"));
        }
    }
}
