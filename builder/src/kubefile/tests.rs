use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn steps_as(dialect: Option<Dialect>, text: &str, args: &[(&str, &str)]) -> Result<Vec<String>> {
    let file = Kubefile::parse("Kubefile", &text::decode(text.as_bytes())?)?;
    let reading = file.reading(dialect, &Evidence::default());
    let args = args.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    file.check(&reading, &args)?;
    let compiler = Compiler::new(&file, &reading, &args, &[], &Platform::linux("arm64"))?;
    let steps = compiler.steps(file.stages.len() - 1, &BTreeMap::new())?;
    Ok(steps.into_iter().map(|(_, step)| show(step)).collect())
}

fn show(step: Step) -> String {
    match step {
        Step::Copy(Copy { sources, destination, .. }) => {
            let sources: Vec<String> = sources.into_iter().map(|word| word.text).collect();
            format!("copy {} to {}", sources.join("|"), destination.text)
        }
        Step::Env(name, value) => format!("env {name}={value}"),
        Step::Label(name, value) => format!("label {name}={value}"),
        Step::LaunchCommand(command) => format!("$ {command}"),
        Step::LaunchApp(name) => format!("launch {}", name.text),
        Step::App(App { name, sources, .. }) => format!("app {} of {}", name.text, sources[0].text),
        Step::AppCommand { name, command } => format!("{} $ {command}", name.text),
        Step::Warning(message) => format!("warning {message}"),
        other => format!("{other:?}"),
    }
}

#[track_caller]
fn steps(body: &str) -> Vec<String> {
    steps_as(Some(Dialect::New), &format!("FROM scratch\n{body}"), &[]).unwrap()
}

fn dialect(text: &str) -> Option<Dialect> {
    Kubefile::parse("Kubefile", text).unwrap().reading(None, &Evidence::default()).dialect
}

#[test]
fn how_a_file_was_saved_or_typed_changes_nothing() {
    let clean = "FROM scratch\nENV A=1 B=2\nCOPY a b/\nAPP web local://web\nLAUNCH web\n";
    let expected = steps_as(None, clean, &[]).unwrap();
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace(' ', "\t"),
        clean.replace(' ', "\u{a0}"),
        clean.replace('\n', "  \n\n  # note\n  "),
        clean.trim_end().into(),
        clean.replace("COPY", "copy").replace("FROM", "From").replace("LAUNCH", "launch"),
        clean.replace(" B=2", " \\ \t\n# note\n\n  B=2"),
        clean.replace("b/", "b/ # note"),
        format!("# escape=`\n{}", clean.replace(" B=2", " `\n  B=2")),
    ] {
        assert_eq!(steps_as(None, &text, &[]).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn an_error_points_at_its_word() {
    for (body, line, column, says) in [
        ("  CPOY a b", 2, 3, "did you mean COPY?"),
        ("COPY \\\n   --chmdo=1 a b", 3, 4, "did you mean --chmod?"),
        ("COPY é \"b", 2, 8, "never closed"),
        ("COPY a", 2, 6, "SOURCE... DESTINATION"),
        ("ENV A=1 B", 2, 9, "not NAME=VALUE"),
        ("ENV A = 1", 2, 5, "no blanks around ="),
        ("IMAGE Web:1", 2, 7, "not an image name"),
        ("IMAGE --from=zip:a web:1", 2, 7, "not a source"),
        ("CMD ['a', 'b']", 2, 5, "not valid JSON"),
        ("APP web ftp://a/b", 2, 9, "cannot fetch from ftp://"),
        ("APP local://web", 2, 5, "not a name for an application"),
        ("LAUNCH a\nLAUNCH b", 3, 1, "only one LAUNCH"),
        ("ADD --checksum=md5:1 a b", 2, 5, "64 digits"),
        ("KUBEVERSION newest", 2, 13, "not a range"),
        ("PACKAGES debs", 2, 10, "--os=ID:VERSION"),
        ("COPY $MISSING b", 2, 6, "$MISSING is not set"),
        ("COPY ${A:?say which} b", 2, 6, "say which"),
    ] {
        let error =
            steps_as(Some(Dialect::New), &format!("FROM scratch\n{body}"), &[]).unwrap_err();
        let at = error.location().unwrap();
        assert_eq!((at.line, at.column), (line, column), "{body}");
        assert!(format!("{error} {:?}", error.help()).contains(says), "{body}: {error:?}");
    }
}

#[test]
fn an_error_does_not_quote_a_line_that_may_hold_a_secret() {
    for body in ["ENV TOKEN=hunter2 oops", "ADD https://me:hunter2@a.test/f", "TOKEN=hunter2"] {
        let error = steps_as(None, &format!("FROM scratch\n{body}"), &[]).unwrap_err();
        assert!(!serde_json::to_string(&error).unwrap().contains("hunter2"), "{body}");
    }
}

#[test]
fn variables_and_quotes_follow_docker() {
    let body = r#"ARG V=v1.2 EMPTY=
        ENV A="a $V" B='b $V' C=\$V D=${EMPTY:-d} E=${EMPTY-e} F=${V:+f} G=${V#v} H=${ARCH}
        ENV OLD the rest  of "it"
        ENV V=shadow SAME=$V
        LABEL "a.b/c"=$V
        COPY ["a b", "$V/"]"#;
    let expected = [
        "env A=a v1.2",
        "env B=b $V",
        "env C=$V",
        "env D=d",
        "env E=",
        "env F=f",
        "env G=1.2",
        "env H=arm64",
        "env OLD=the rest  of it",
        "env V=shadow",
        "env SAME=v1.2",
        "label a.b/c=shadow",
        "copy a b to /shadow/",
    ];
    assert_eq!(steps(body), expected);
}

#[test]
fn a_stage_sees_a_global_arg_once_it_repeats_it() {
    let text = "ARG A=1\nARG B=2\nFROM scratch\nENV X=$A\nARG A\nARG B\nENV Y=$A$B";
    let warning = "warning $A is empty here; repeat `ARG A` after FROM";
    assert_eq!(steps_as(None, text, &[("B", "3")]).unwrap(), ["env X=", warning, "env Y=13"]);
}

#[test]
fn a_value_that_doubles_on_every_line_is_refused() {
    let text = format!("FROM scratch\nENV A=x\n{}", "ENV A=$A$A\n".repeat(100));
    assert!(steps_as(None, &text, &[]).unwrap_err().message().contains("16 MiB"));
}

#[test]
fn workdir_moves_relative_destinations() {
    let steps = steps("WORKDIR a\nWORKDIR b\nCOPY f .\nCOPY f /g");
    assert_eq!(steps[2..], ["copy f to /a/b/.", "copy f to /g"]);
}

#[test]
fn old_commands_are_cut_at_commas_and_old_args_become_env() {
    let text =
        "CMD early\nFROM a:1\nCMD a $X,b 'c,d', e --set f=1,g=2\nARG X=1,Y=2\nCMD [\"h\",\"i\"]";
    assert_eq!(
        steps_as(Some(Dialect::Old), text, &[("Y", "3")]).unwrap(),
        ["$ early", "$ a $X", "$ b 'c,d'", "$ e --set f=1,g=2", "env X=1", "env Y=3", "$ h", "$ i"]
    );
}

#[test]
fn sealos_launches_its_entrypoint_and_its_last_cmd() {
    let text = r#"FROM scratch
        CMD ["dropped"]
        CMD ["/bin/sh", "-c", "a $(name) '$(NAME)' $(hostname)", "b"]
        ENTRYPOINT ["first"]
        ENV name=x"#;
    let steps = steps_as(Some(Dialect::Sealos), text, &[]).unwrap();
    assert_eq!(steps[0], "warning this replaces the CMD at Kubefile:2");
    assert_eq!(steps[2..], ["$ first", r#"$ a ${name} ''"${NAME}"'' $(hostname)"#, "$ b"]);
}

#[test]
fn new_commands_keep_their_order_and_their_commas() {
    let body = "CMD [ -f a ] && b,c\nAPP w local://w\nAPPCMDS w [\"d\", \"e\"]\nLAUNCH [\"w\"]\nCMDS [\"f\"]";
    let expected =
        ["ForgetLaunch", "$ [ -f a ] && b,c", "app w of w", "w $ d e", "launch w", "$ f"];
    assert_eq!(steps(body), expected);
}

#[test]
fn each_clue_decides_its_dialect() {
    use Dialect::{New, Old, Sealos};
    for (text, expected) in [
        ("FROM a:1\nCOPY a b\nCMDS [\"x\"]", Some(New)),
        ("FROM a:1\nCOPY a b\nIMAGE c:1\nCMD x", Some(New)),
        ("FROM a:1\nENV A=1\nCMD x\nCMD y", Some(New)),
        ("FROM scratch AS a\nFROM a\nCOPY --from=a b c", Some(New)),
        ("FROM scratch\nLABEL sealos.io.type=rootfs\nIMAGE c:1", Some(Sealos)),
        ("FROM scratch\nCOPY registry ./registry\nCMD x", Some(Sealos)),
        ("FROM scratch\nUSER 1", Some(Sealos)),
        ("FROM scratch\nENV A=1\nCMD x", Some(Sealos)),
        ("FROM scratch\nCMD [\"x\"]", Some(Sealos)),
        ("FROM a:1\nCOPY a .\nCMD x", Some(Old)),
        ("FROM a:1\nCOPY https://a.test/b .", Some(Old)),
        ("FROM a:1\nARG A=1,B=2", Some(Old)),
        ("FROM kubernetes:v1.19.8\nCOPY rootfs/bin/* bin", Some(Old)),
        ("# dialect = sealos\nFROM a:1\nCMD x", Some(Sealos)),
        ("FROM a:1\nCOPY a .", None),
    ] {
        assert_eq!(dialect(text), expected, "{text}");
    }
}

#[test]
fn yaml_is_not_taken_for_a_kubefile() {
    assert!(["# a: b\nFROM a:1", "arg A", "FORM a"].into_iter().all(looks_like_kubefile));
    assert!(
        !["apiVersion: v1", "---\nkind: A", "kind : A", "{}"].into_iter().any(looks_like_kubefile)
    );
}

fn fragments() -> impl Strategy<Value = String> {
    let keywords = "FROM COPY ADD RUN ARG ENV LABEL CMD CMDS IMAGE APP APPCMDS APPENV LAUNCH \
                    PACKAGES STATICPOD SERVICE KUBEVERSION WORKDIR SHELL ENTRYPOINT";
    let keyword = prop::sample::select(Vec::from_iter(keywords.split_whitespace()));
    let pieces = [
        " ", " ", "\t", "\\", "\\\n", "\"", "'", "$", "${", "}", ":-", ":?", "#", "=", ",", "[",
        "]", "[\"", "\"]", "--", "--from=", "--os=", "A", "a:1", " AS ", "é", "\u{a0}", "$(", ")",
        "/", "`",
    ];
    let text = prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..12);
    let line = (keyword, text).prop_map(|(keyword, text)| format!("{keyword} {}\n", text.concat()));
    prop::collection::vec(line, 1..4).prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics_and_every_fault_has_a_place(body in prop_oneof![9 => fragments(), 1 => any::<String>()]) {
        let text = format!("FROM scratch\n{body}");
        for dialect in [None, Some(Dialect::Old), Some(Dialect::New), Some(Dialect::Sealos)] {
            if let Err(error) = steps_as(dialect, &text, &[]) {
                prop_assert!(error.location().is_some(), "{error}");
            }
        }
    }

    #[test]
    fn any_value_survives_double_quotes(value in "[^\0\r\n]*") {
        let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$");
        prop_assert_eq!(steps(&format!("ENV A=\"{quoted}\"")), [format!("env A={value}")]);
    }
}

#[test]
fn deep_nesting_is_refused_and_a_huge_line_is_read() {
    let nested = format!("FROM scratch\nENV A={}{}", "${B:-".repeat(50_000), "}".repeat(50_000));
    assert!(steps_as(None, &nested, &[]).unwrap_err().message().contains("nest deeper"));
    assert_eq!(steps(&format!("LAUNCH {}", "a \\\n".repeat(100_000))).len(), 100_001);
}
