//! Errors for people.

use console::style;
use sealift_image::{Error, Location};

use super::printable;

pub(crate) fn render(error: &Error) -> String {
    let mut lines = Vec::new();
    if error.parts().is_empty() {
        let label = style("error:").red().bold().for_stderr();
        lines.push(format!("{label} {}", printable(error.message())));
    } else {
        lines.extend(error.parts().iter().map(render));
        lines.push(printable(error.message()));
    }
    lines.extend(error.location().map(point_at));
    lines.extend(error.step().map(|step| field("step", step)));
    lines.extend(error.causes().iter().map(|cause| field("cause", cause)));
    if let Some(output) = error.output() {
        lines.push("  output:".into());
        lines.extend(printable(output).trim_end().lines().map(|line| format!("    | {line}")));
    }
    lines.extend(error.help().map(|help| field("help", help)));
    lines.join("\n")
}

fn field(name: &str, text: &str) -> String {
    format!("  {name}: {}", printable(text).trim_end().replace('\n', "\n    "))
}

fn point_at(Location { file, line, column, text }: &Location) -> String {
    let place = field("at", &format!("{file}:{line}:{column}"));
    let Some(text) = text else { return place };
    let text = printable(text).replace('\t', " ");
    let before: String = text.chars().take(column.saturating_sub(1)).collect();
    let indent = " ".repeat(console::measure_text_width(&before));
    format!("{place}\n    | {text}\n    | {indent}^")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_its_step_cause_and_help_before_the_summary() {
        let host = Error::failed("it exited with status 3")
            .with_output("\x1b[2Jno disk\n")
            .with_help("add one")
            .with_step("start containerd")
            .context("cannot join 10.0.0.14");
        let text = render(&Error::several("3 of 4 hosts joined.", vec![host]));
        assert_eq!(
            console::strip_ansi_codes(&text),
            "error: cannot join 10.0.0.14\n  step: start containerd\n  cause: it exited with \
             status 3\n  output:\n    | no disk\n  help: add one\n3 of 4 hosts joined."
        );
    }
}
