//! The values that a site supplies for the `INPUT`s of its images.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealift_image::{ChartValue, Error, Input, Result, text};
use serde::{Deserialize, Serialize};

use super::env::Env;

const MAX_FILE: u64 = 100 << 10;

type Prompt = Arc<dyn Fn(&Input) -> Result<String> + Send + Sync>;

/// What one command brings. The cluster remembers the values that it takes.
#[derive(Clone, Default)]
pub struct Inputs {
    /// One that no image declares is an error.
    pub(crate) given: Env,
    /// Each counts if an image declares it, and `given` and the cluster's env lack it.
    pub(crate) offered: Env,
    /// Where those of `given` that came from files did.
    pub(crate) files: BTreeMap<String, PathBuf>,
    pub(crate) prompt: Option<Prompt>,
}

impl Inputs {
    pub fn give(&mut self, name: &str, value: &str) -> Result<()> {
        set(&mut self.given, name, value)
    }

    /// Gives the text of a file, less the line end that an editor or `echo` puts after a single line.
    pub fn give_file(&mut self, name: &str, path: &Path) -> Result<()> {
        let text = text::read(path, MAX_FILE)?;
        self.files.insert(name.into(), path.into());
        self.give(
            name,
            text.strip_suffix('\n').filter(|line| !line.contains('\n')).unwrap_or(&text),
        )
    }

    /// As [`Inputs::give`], for a value that may be meant for another cluster's images.
    pub fn offer(&mut self, name: &str, value: &str) -> Result<()> {
        set(&mut self.offered, name, value)
    }

    /// `prompt` is called for each input that has no value and no default.
    pub fn or_ask(&mut self, prompt: impl Fn(&Input) -> Result<String> + Send + Sync + 'static) {
        self.prompt = Some(Arc::new(prompt));
    }

    /// For a step on the way, whose image need not declare all that the last one does.
    pub(crate) fn as_offers(&self, env: &Env) -> Self {
        let mut offered = self.offered.clone();
        [env, &self.given].into_iter().for_each(|values| offered.extend(values));
        Self { offered, prompt: self.prompt.clone(), ..Self::default() }
    }
}

fn set(values: &mut Env, name: &str, value: &str) -> Result<()> {
    if !Env::is_name(name) {
        return Err(Error::input("the name of an input is letters, digits and _"));
    }
    values.0.insert(name.into(), value.into());
    Ok(())
}

impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.fmt(f)
    }
}

/// By the input's name. A default is not among them, so that a new image's default takes effect.
pub(crate) type InputValues = BTreeMap<String, InputValue>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InputValue {
    pub(crate) value: String,
    pub(crate) secret: bool,
    /// Kept here, so that `rollback` needs only the previous image.
    #[serde(default, rename = "chartValues", skip_serializing_if = "Vec::is_empty")]
    pub(crate) chart_values: Vec<ChartValue>,
}

impl fmt::Debug for InputValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputValue").finish_non_exhaustive()
    }
}
