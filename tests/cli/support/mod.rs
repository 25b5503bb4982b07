//! What the tests share: a user with a home of their own, and the real peers.

mod lab;
mod user;

pub(crate) use lab::Lab;
pub(crate) use user::User;
