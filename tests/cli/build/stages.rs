//! Stages, bases and platforms.

use super::*;

fn program_for(machine: u8) -> Vec<u8> {
    [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[2, 0, machine, 0], &[0; 44]].concat()
}

#[test]
fn only_the_stages_that_are_needed_are_built() {
    let user = User::new();
    user.touch("a b");
    let file = "ARG SOURCE=good\nFROM absent:v1 AS broken\nCOPY missing .\n\
                FROM scratch AS Parts\nCOPY a b d/\n\
                FROM scratch AS good\nCOPY --from=parts d/a .\nCOPY --from=1 /d/b c\nENV E=1\n\
                FROM ${SOURCE}\nLABEL e=$E";
    user.builds(file, "").succeeds();
    assert_eq!((user.listing(), user.built().labels["e"].as_str()), ("a c".into(), "1"));
    user.builds(file, "--target parts").succeeds();
    assert_eq!(user.listing(), "d/a d/b");
    user.builds(file, "--build-arg SOURCE=broken")
        .fails(2, &["Kubefile:2:6", "no image absent:v1"]);
    user.builds(file, "--build-arg SOURCE=goood").fails(2, &["did you mean the stage good?"]);
    user.builds(file, "--build-arg SORCE=x").warns(&["no ARG declares SORCE"]);
}

#[test]
fn an_image_builds_on_its_base_s_layers_env_and_labels() {
    let user = User::new();
    user.touch("a b d/x");
    user.builds("FROM scratch\nCOPY a .\nCOPY d d\nENV A=1 B=1\nLABEL l=1", "-t base:v1")
        .succeeds();
    let base = user.built();
    user.builds("FROM base:v1\nENV B=$A$A\nCOPY --from=base:v1 d/x y\nCOPY b a", "--label m=2")
        .succeeds();
    let image = user.built();
    assert!(image.layers.starts_with(&base.layers));
    assert_eq!((user.listing(), user.built_file("a")), ("a d/x y".into(), "b".into()));
    assert_eq!(
        format!("{:?} {:?}", image.env, image.labels),
        r#"{"A": "1", "B": "11"} {"l": "1", "m": "2"}"#
    );
}

#[test]
fn kubeversion_is_held_against_the_base() {
    let user = User::new();
    user.builds("FROM scratch\nLABEL io.sealift.kubernetes-version=v1.34.3", "-t k8s:v1")
        .succeeds();
    user.builds("FROM k8s:v1\nKUBEVERSION >=1.30 <1.35", "").succeeds();
    user.builds("FROM k8s:v1\nKUBEVERSION <1.34", "")
        .fails(2, &["Kubefile:2", "k8s:v1 has Kubernetes v1.34.3"]);
}

#[test]
fn each_platform_gets_its_own_programs() {
    let user = User::new();
    user.write("amd64/bin/tool", program_for(62)).write("arm64/bin/tool", program_for(183));
    let file = "FROM scratch\nCOPY ${ARCH}/bin bin";
    let digest = user.builds(file, "--platform linux/arm64,linux/amd64").succeeds().stdout;
    let machine = |image: &Image| {
        let tool = image.tree().unwrap().reader().read("bin/tool", 100).unwrap().unwrap();
        (image.platform.to_string(), tool[18])
    };
    let machines: Vec<_> = user.built_images().iter().map(machine).collect();
    assert_eq!(machines, [("linux/amd64".into(), 62), ("linux/arm64".into(), 183)]);
    assert_eq!(user.builds(file, "--platform linux/amd64,linux/arm64").stdout, digest);
}

#[test]
fn a_program_or_a_base_for_another_platform_fails_by_name() {
    let user = User::new();
    user.write("amd64/bin/tool", program_for(62)).shell("chmod +x amd64/bin/tool").succeeds();
    let both = "--platform linux/amd64,linux/arm64";
    user.builds("FROM scratch\nCOPY amd64/bin bin", both)
        .fails(2, &["linux/arm64", "bin/tool is a binary for amd64"]);
    assert!(user.image_names().is_empty());
    user.builds("FROM scratch\nCOPY amd64 amd64", both).succeeds();
    user.builds("FROM scratch", "--platform linux/amd64 -t base:v1").succeeds();
    user.builds("FROM base:v1", both).fails(1, &["cannot build on base:v1", "not linux/arm64"]);
}

#[test]
fn a_base_that_changed_moves_its_pin_unless_the_build_is_locked() {
    let user = User::new();
    user.image_of("base:latest", &[("f", b"1")]);
    user.builds("FROM base\nLABEL a=1", "--locked")
        .fails(1, &["has no pin for docker.io/library/base:latest"]);
    user.builds("FROM base\nLABEL a=1", "").warns(&["base:latest is a floating tag"]);
    user.builds("FROM base\nLABEL a=1", "--locked").succeeds();
    let changed = user.image_of("base:latest", &[("f", b"2")]);
    user.builds("FROM base\nLABEL a=1", "--locked")
        .fails(1, &[&format!("is now {changed}"), "--update-lock"]);
    user.builds("FROM base\nLABEL a=1", "").warns(&["has changed"]);
    user.builds("FROM base\nLABEL a=1", "--locked").succeeds();
    assert_eq!(user.built_file("f"), "2");
    user.write("Kubefile.lock", r#"{"version": 3}"#)
        .builds("FROM base\nLABEL a=1", "")
        .fails(2, &["format version 3"]);
}
