//! Tests of the whole program, as a user runs it. They share one binary, to link once.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is how a test fails")]

mod support;

mod architecture;
mod base_image;
mod build;
mod bundles;
mod cluster_files;
mod delivery;
mod errors;
mod examples;
mod fixtures;
mod fixtures_0_2;
mod hosts;
mod init;
mod installer;
mod lab;
mod log;
#[cfg(target_arch = "x86_64")]
mod platforms;
mod real_cluster;
mod registries;
mod registry_faults;
mod release;
mod run;
mod rust_api_0_1;
mod sbom;
mod signatures;
mod ssh;
mod store;
mod terminal;
mod updates;
mod version;
mod yaml_aliases;
