//! An open SSH connection.

use std::sync::{Arc, Mutex};

use russh::client;
use russh::keys::PublicKeyOrCertificate;

use super::known_hosts::Shown;
use crate::tasks::locked;

pub(super) type Handle = client::Handle<Listener>;

/// Notes the key with which the server signed the exchange. It is judged before anything
/// is sent over the connection.
pub(super) struct Listener(pub(super) Arc<Mutex<Option<Shown>>>);

impl client::Handler for Listener {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        key: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        let shown = Shown::from(key);
        let key = shown.key.key_data().clone();
        Ok(*locked(&self.0).get_or_insert(shown).key.key_data() == key)
    }
}
