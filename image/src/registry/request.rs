//! An HTTP request that can be sent more than once.

use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};

use crate::{Error, Result};

/// How long a server may neither take nor give a byte.
pub(super) const SILENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Vec<u8>>,
    /// How long the server may think before it answers.
    pub(super) patience: Duration,
    /// Whether a digest vouches for the answer, so that it may come without TLS.
    pub(super) self_checking: bool,
}

impl Request {
    pub(super) fn new(method: Method, url: Url) -> Self {
        let headers = HeaderMap::new();
        Self { method, url, headers, body: None, patience: SILENCE, self_checking: false }
    }

    pub(super) fn with(mut self, name: HeaderName, value: &str) -> Result<Self> {
        let mut value = HeaderValue::from_str(value)
            .map_err(|_| Error::failed(format!("the {name} header cannot hold this value")))?;
        value.set_sensitive(name == header::AUTHORIZATION);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub(super) fn with_body(self, media_type: &str, body: impl Into<Vec<u8>>) -> Result<Self> {
        let body = body.into();
        let this = self.with(header::CONTENT_LENGTH, &body.len().to_string())?;
        Self { body: Some(body), ..this }.with(header::CONTENT_TYPE, media_type)
    }
}
