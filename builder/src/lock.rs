//! The lock file: what each name stood for when the image was last built.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sealift_image::{Context, Digest, Error, Result, text};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// sealift 0.1.0 would call a file with pins of charts malformed.
const VERSION_WITH_CHARTS: u32 = 2;

/// What a build does with its lock file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LockMode {
    /// Keeps to its pins, and adds what is new.
    #[default]
    Keep,
    /// Fails rather than change it.
    Locked,
    /// Looks every name up again, and drops pins that are not used.
    Update,
    /// Neither reads nor writes one.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Kind {
    Bases,
    Images,
    Urls,
    Commits,
    Runs,
    Charts,
}

type Pins = BTreeMap<Kind, BTreeMap<String, String>>;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    pins: Pins,
}

#[derive(Debug)]
pub(crate) struct Lock {
    pub(crate) path: PathBuf,
    mode: LockMode,
    stored: Pins,
    pins: Mutex<Pins>,
}

impl Lock {
    pub(crate) fn open(path: PathBuf, mode: LockMode) -> Result<Self> {
        let wanted = matches!(mode, LockMode::Keep | LockMode::Locked) && path.exists();
        let stored = if wanted { read(&path)? } else { Pins::new() };
        Ok(Self { path, mode, pins: Mutex::new(stored.clone()), stored })
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.mode == LockMode::Locked
    }

    fn pins(&self) -> MutexGuard<'_, Pins> {
        self.pins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `name` is pinned to. Under `--locked`, a name without a pin is an error.
    pub(crate) fn text(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        let pin = self.pins().get(&kind).and_then(|pins| pins.get(name)).cloned();
        if pin.is_none() && self.is_locked() {
            return Err(Error::failed(format!("{} has no pin for {name}", self.path.display()))
                .with_help("build once without --locked"));
        }
        Ok(pin)
    }

    pub(crate) fn has(&self, kind: Kind, name: &str) -> bool {
        self.stored.get(&kind).is_some_and(|pins| pins.contains_key(name))
    }

    pub(crate) fn digest(&self, kind: Kind, name: &str) -> Result<Option<Digest>> {
        let pin = self.text(kind, name)?.map(|pin| pin.parse::<Digest>()).transpose();
        pin.with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// Pins `name`, and gives a warning if that moves its pin. `--locked` refuses to.
    pub(crate) fn pin(&self, kind: Kind, name: &str, to: impl ToString) -> Result<Option<String>> {
        let to = to.to_string();
        let moved = self.text(kind, name)?.filter(|pin| *pin != to);
        if let Some(pin) = moved.as_ref().filter(|_| self.is_locked()) {
            return Err(self.drift(name, pin, &to));
        }
        self.pins().entry(kind).or_default().insert(name.into(), to);
        Ok(moved
            .map(|_| format!("{name} has changed, and {} now pins it anew", self.path.display())))
    }

    pub(crate) fn unpin(&self, kind: Kind, name: &str) {
        self.pins()
            .retain(|of, pins| *of != kind || pins.remove(name).is_none() || !pins.is_empty());
    }

    pub(crate) fn drift(&self, name: &str, pinned: impl ToString, now: impl ToString) -> Error {
        let (path, pinned, now) = (self.path.display(), pinned.to_string(), now.to_string());
        Error::failed(format!("{name} is now {now}, and {path} pins {pinned}"))
            .with_help("if the change is expected, build with --update-lock")
    }

    pub(crate) fn save(&self) -> Result<()> {
        let pins = self.pins().clone();
        let outdated = self.mode == LockMode::Update && self.path.exists();
        if self.mode == LockMode::None || pins == self.stored && !outdated {
            return Ok(());
        }
        let write = || -> std::io::Result<()> {
            let version =
                if pins.contains_key(&Kind::Charts) { VERSION_WITH_CHARTS } else { VERSION };
            let text = serde_json::to_string_pretty(&Stored { version, pins })? + "\n";
            let draft = self.path.with_added_extension(std::process::id().to_string());
            fs::write(&draft, text)?;
            fs::rename(draft, &self.path)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn read(path: &Path) -> Result<Pins> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (text, path) = (text::read(path, 16 << 20)?, path.display());
    let malformed = |error: serde_json::Error| {
        Error::input(format!("{path} is malformed: {error}"))
            .with_help("correct it, or create it again with --update-lock")
    };
    let Versioned { version } = serde_json::from_str(&text).map_err(malformed)?;
    if version > VERSION_WITH_CHARTS {
        return Err(Error::input(format!(
            "{path} has format version {version}, and this sealift reads up to {VERSION_WITH_CHARTS}"
        )));
    }
    Ok(serde_json::from_str::<Stored>(&text).map_err(malformed)?.pins)
}
