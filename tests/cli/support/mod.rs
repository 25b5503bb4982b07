//! What the tests share: a user with a home of their own, and the real peers.

mod lab;
pub(crate) mod shop;
mod user;

pub(crate) use lab::Lab;
pub(crate) use user::{Ran, User};
