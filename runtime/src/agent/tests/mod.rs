//! The operations against a directory that stands for a host, with the programs faked.

mod damage;
mod generated;
mod host;
mod life;
mod rke2;
