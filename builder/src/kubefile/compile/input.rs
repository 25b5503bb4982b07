//! INPUT: a value that the site supplies.

use sealift_image::{ChartValue, Input, Result};

use super::Scope;
use super::arguments::{known_flag, usage};
use crate::kubefile::lines::Instruction;
use crate::kubefile::words::{Cursor, is_name_char};
use crate::kubefile::{Step, Word};

const FORM: &str =
    "[--secret] [--default=V] [--pattern=RE] [--sample=V] [--value=APP:KEY.PATH] NAME DESCRIPTION";
const FLAGS: [&str; 5] = ["secret", "default", "pattern", "sample", "value"];
/// Launch commands find their programs and the cluster by these.
const RESERVED: [&str; 3] = ["PATH", "HOME", "KUBECONFIG"];

impl Scope<'_> {
    pub(super) fn input(&mut self, line: &Instruction) -> Result<Vec<Step>> {
        let (mut cursor, mut input, mut sample) = (Cursor::new(line), Input::default(), None);
        while let Some(flag) = cursor.flag()? {
            let (name, value) = known_flag(line, &flag, &FLAGS)?;
            let mut expanded = |text| {
                Ok::<_, sealift_image::Error>(
                    self.variables.expand(&flag.with(text), line.escape)?.text,
                )
            };
            // In a pattern and a path of keys, `$` and `\` have meanings of their own.
            let earlier = match (name, value) {
                ("secret", None | Some("true" | "false")) => {
                    input.secret = value != Some("false");
                    None
                }
                ("secret", _) => return Err(flag.place.error("--secret takes no value")),
                (_, None) => return Err(flag.place.error(format!("write --{name}=VALUE"))),
                ("default", Some(text)) => input.default.replace(expanded(text)?),
                ("sample", Some(text)) => sample.replace(expanded(text)?),
                ("pattern", Some(text)) => input.pattern.replace(unquoted(text).into()),
                (_, Some(text)) => {
                    input.chart_values.push(chart_value(&flag.with(unquoted(text)))?);
                    None
                }
            };
            if earlier.is_some() {
                return Err(flag.place.error(format!("--{name} is given twice")));
            }
        }
        let name = cursor.word()?.ok_or_else(|| usage(line, FORM))?;
        if !name.text.chars().all(is_name_char)
            || name.text.starts_with(|c: char| c.is_ascii_digit())
        {
            let error = name.place.error("this is not a name for an environment variable");
            return Err(error.with_help(format!("write INPUT {FORM}")));
        } else if RESERVED.contains(&name.text.as_str()) {
            return Err(name.place.error(format!("sealift sets {} itself", name.text)));
        }
        let description = cursor.rest();
        if description.text.is_empty()
            || description
                .text
                .split([' ', '\t', '='])
                .filter_map(|word| word.strip_prefix("--"))
                .any(|flag| FLAGS.contains(&flag))
            || description.text.starts_with("--")
        {
            let error = description
                .place
                .error("a description must follow the name, and flags must precede it");
            return Err(error.with_help(format!("write INPUT {FORM}")));
        }
        (input.name, input.description) = (name.text, unquoted(&description.text).into());
        self.inputs.push(input.name.clone());
        line.place.blame(input.check_pattern())?;
        for (flag, value) in [("--default", &input.default), ("--sample", &sample)] {
            let checked = value.iter().try_for_each(|value| input.check(value));
            line.place
                .blame(checked.map_err(|error| error.context(format!("{flag} will not do"))))?;
        }
        let is_exposed = input.secret && input.default.as_ref().is_some_and(|it| !it.is_empty());
        let warning = format!("anyone who has the image can read the default of {}", input.name);
        Ok(is_exposed
            .then_some(Step::Warning(warning))
            .into_iter()
            .chain([Step::Input { input, sample }])
            .collect())
    }
}

fn unquoted(text: &str) -> &str {
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote));
    inside('"').or(inside('\'')).unwrap_or(text)
}

/// `APP:KEY.PATH`, where `\.` is a dot inside a key, as in helm's `--set`.
fn chart_value(word: &Word) -> Result<ChartValue> {
    let (application, path) = word.text.split_once(':').unwrap_or_default();
    let path = path.replace("\\.", "\0");
    let keys: Vec<String> = path.split('.').map(|key| key.replace('\0', ".")).collect();
    if application.is_empty() || keys.iter().any(String::is_empty) || keys.len() > 32 {
        return Err(word.place.error("write --value=APP:KEY.PATH, with up to 32 keys"));
    } else if path.contains('[') {
        return Err(word.place.error("--value cannot set an item of a list").with_help(
            "put the list in a values file that ends in .tmpl, and write {{ .NAME }} there",
        ));
    }
    Ok(ChartValue { application: application.into(), keys })
}
