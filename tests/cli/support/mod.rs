//! What the tests share: a user with a home of their own, and the real peers.

mod http;
mod images;
mod lab;
mod registry;
pub(crate) mod release;
pub(crate) mod shop;
mod site;
mod terminal;
mod user;

pub(crate) use http::{Message, Server};
pub(crate) use images::{OWN_LAYER, flip_byte, noise};
pub(crate) use lab::Lab;
pub(crate) use registry::Registry;
pub(crate) use site::{STAGED, Site};
pub(crate) use terminal::Terminal;
pub(crate) use user::{Ran, User};
