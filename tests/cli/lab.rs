//! The lab itself: the other tests prove little unless it is what they take it for.

use crate::support::{Lab, User};

#[test]
#[ignore = "needs root and the lab"]
fn the_lab_has_no_way_out_and_leaves_nothing_behind() {
    let (lab, user) = (Lab::up(1), User::new());
    let routes = lab.program(&user, "ip").args(["route", "show"]).output().unwrap().stdout;
    let routes = String::from_utf8(routes).unwrap();
    assert!(routes.starts_with("10.77.0.0/24 ") && routes.lines().count() == 1, "{routes}");
    assert_eq!(lab.on(1, "hostname").succeeds().stdout, "host1\n");

    let folder = lab.path("");
    assert!(folder.exists());
    drop(lab);
    assert!(!folder.exists());
}
