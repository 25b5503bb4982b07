use crate::support::User;

#[test]
fn version_has_a_version_in_every_form() {
    let (user, version) = (User::new(), env!("CARGO_PKG_VERSION"));
    assert!(user.sealift(&["version"]).succeeds().stdout.contains(version));
    assert_eq!(user.sealift(&["version", "--short"]).succeeds().stdout.trim(), version);
    assert_eq!(user.sealift(&["version", "--json"]).json()["version"], version);
}
