//! Work that many hosts want, done by the first to ask.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use sealift_image::Result;
use tokio::sync::OnceCell;

use crate::tasks::{blocking, locked};

pub(crate) struct SingleFlight<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone + Send + 'static> SingleFlight<K, V> {
    /// `make` may block. A failure is not remembered.
    pub(crate) async fn get(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V> + Send + 'static,
    ) -> Result<V> {
        let cell = locked(&self.0).entry(key).or_default().clone();
        cell.get_or_try_init(|| blocking(make)).await.cloned()
    }
}
