//! What launch commands need that the image does not have.

use crate::fetch;
use crate::gaps::Gap;

/// What a command takes from somewhere else than the image.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Open {
    Download(String),
    Chart(String),
    Manifest(String),
    Values(String),
    Variable(String),
}

impl Open {
    /// Whether it holds even if the build has skipped some files.
    pub(super) fn is_beyond_files(&self) -> bool {
        matches!(self, Self::Download(_))
            || matches!(self, Self::Chart(word) if word.contains("://"))
    }

    pub(super) fn gap(&self, place: &str) -> Gap {
        let unknown =
            |problem| Gap::new(place, problem, "add `IMAGE NAME` for each image that it brings");
        match self {
            Self::Download(url) => {
                let remedy = format!("add `ADD {url} FOLDER/`, and use that copy");
                Gap::new(place, format!("the launch needs the network, for {url}"), remedy)
                    .or_review(url)
            }
            Self::Chart(word) if word.contains('$') => {
                unknown(format!("cannot tell which chart {word} is")).then_review(word)
            }
            Self::Chart(word) => {
                let source = if word.contains("://") {
                    format!("NAME {word}")
                } else {
                    "--repo=URL NAME CHART".into()
                };
                let problem =
                    format!("the launch needs the chart {word}, which is not in the image");
                Gap::new(place, problem, format!("add `APP {source}` in place of the command"))
                    .or_review(word)
            }
            Self::Manifest(word) => {
                unknown(format!("kubectl is given {word}, which is not in the image"))
                    .then_review(word)
            }
            Self::Values(word) => {
                unknown(format!("helm is given the values {word}, which are not in the image"))
                    .then_review(word)
            }
            Self::Variable(word) => {
                unknown(format!("helm is given {word}, whose value is not known at build time"))
                    .then_review(word)
            }
        }
    }
}

/// A URL, unless it is of the cluster, of the site or of a variable.
pub(super) fn outside(word: &str) -> Option<Open> {
    let host =
        word.split_once("://")?.1.split('/').next()?.rsplit('@').next()?.split(':').next()?;
    let is_local = !host.contains('.')
        || host.contains('$')
        || host.parse::<std::net::IpAddr>().is_ok()
        || [".svc", ".local", ".localhost", ".internal"].iter().any(|end| host.ends_with(end));
    (!is_local).then(|| Open::Download(fetch::public(word)))
}
