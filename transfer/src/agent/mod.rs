//! What runs on a host: the receiving end of a delivery, and typed [`Operation`]s.

mod assembly;
mod directory;
mod flusher;
mod heartbeat;
mod intake;
mod lend;
mod log;
mod peers;
mod receive;
mod release;
mod serve;
mod spare;

pub use self::lend::lend;
pub use self::receive::{Order, receive, receive_unless_locked};
pub use self::serve::serve;
pub use crate::operation::{Machine, Operation};
pub use crate::releases::{Activate, remove_releases, remove_slot};
