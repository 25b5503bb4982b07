//! What a look at hosts, a check or a plan has to tell the user.

use sealift_image::Error;
use sealift_transfer::HostAddress;
use serde::Serialize;

use crate::state::record::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It stops the command.
    Error,
    Warning,
}

/// Something about a host or the cluster that needs a person's attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// `None` for the cluster as a whole.
    pub host: Option<HostAddress>,
    pub severity: Severity,
    pub check: &'static str,
    pub problem: String,
    pub remedy: String,
}

impl Finding {
    pub(crate) fn error(check: &'static str, problem: String, remedy: &str) -> Self {
        Self { host: None, severity: Severity::Error, check, problem, remedy: remedy.into() }
    }

    pub(crate) fn warning(check: &'static str, problem: String, remedy: &str) -> Self {
        Self { severity: Severity::Warning, ..Self::error(check, problem, remedy) }
    }

    pub(crate) fn from_error(check: &'static str, error: &Error) -> Self {
        let last_line = error.output().and_then(|output| output.trim().lines().last());
        let problem = last_line.map_or(error.to_string(), |line| format!("{error}: {line}"));
        Self::error(check, problem, error.help().unwrap_or(""))
    }

    #[must_use]
    pub(crate) fn on(self, host: &HostAddress) -> Self {
        Self { host: Some(host.clone()), ..self }
    }

    pub(crate) fn to_error(&self, record: &Record) -> Error {
        let error = Error::failed(&self.problem);
        let error = match &self.host {
            Some(host) if self.check == "ssh" => {
                error.context(format!("cannot reach {}", record.describe(host)))
            }
            Some(host) => error.context(format!("cannot use {}", record.describe(host))),
            None => error,
        };
        if self.remedy.is_empty() { error } else { error.with_help(&self.remedy) }
    }
}
