//! What the tests share: a user with a home of their own, and the real peers.

mod user;

pub(crate) use user::User;
