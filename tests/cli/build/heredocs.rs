//! Here-documents.

use super::*;

#[test]
fn copy_takes_them_as_files_with_variables_expanded_unless_the_name_has_quotes() {
    let user = User::new();
    let file = "FROM scratch\nARG WHO=ann\nCOPY <<END etc/note\n# it's \"$WHO\" \\$HOME \\\n\nRUN no\nEND\n\
                COPY --chmod=755 <<-'a.sh' << b bin/\n\techo $WHO\n\ta.sh\nb\n";
    let digest = user.builds(file, "").succeeds().stdout;
    assert_eq!(user.listing(), "bin/a.sh bin/b etc/note");
    assert_eq!(user.built_file("etc/note"), "# it's \"ann\" $HOME \\\n\nRUN no\n");
    assert_eq!(
        (user.built_file("bin/a.sh"), user.built_file("bin/b")),
        ("echo $WHO\n".into(), String::new())
    );
    assert_eq!(user.builds(&file.replace('\n', "\r\n"), "").succeeds().stdout, digest);
}

#[test]
fn errors_in_and_after_one_have_the_right_line() {
    let user = User::new();
    user.builds("FROM scratch\nCOPY <<END a\ntext\n END", "")
        .fails(2, &["Kubefile:2", "here-document END is never closed"]);
    user.builds("FROM scratch\nCOPY <<END a\nEND\nCOPPY a b", "").fails(2, &["Kubefile:4:1"]);
    user.builds("FROM scratch\nCOPY <<END\nEND", "").fails(2, &["Kubefile:2", "DESTINATION"]);
}

#[test]
#[ignore = "needs user namespaces and busybox-static"]
fn run_takes_one_as_its_script_or_as_a_command_s_input() {
    let user = super::run::with_busybox();
    let file = "FROM scratch AS tools\nCOPY bin bin\nWORKDIR /out\nRUN <<END\nA=$((1 << 2))\necho $A >script\nEND\n\
                RUN cat <<'END' >input\n$A\nEND\nRUN <<END\n#!/bin/awk -f\nBEGIN { print 7 >\"program\" }\nEND\n\
                FROM scratch\nCOPY --from=tools /out .";
    user.builds(file, "").succeeds();
    assert_eq!(
        ["script", "input", "program"].map(|name| user.built_file(name)),
        ["4\n", "$A\n", "7\n"]
    );
}
