//! The flags, variables and prompts by which a site supplies the inputs of its images.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use sealift_image::{Error, Input, Result};
use sealift_runtime::Inputs;

use crate::app::App;
use crate::ui::{printable, prompt};

const VARIABLE_PREFIX: &str = "SEALIFT_INPUT_";

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs of the image")]
pub(crate) struct InputFlags {
    /// Set an input of the image; you can also use the environment variable SEALIFT_INPUT_NAME
    #[arg(long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// Set an input to the content of a file
    #[arg(long, value_name = "NAME=FILE")]
    input_file: Vec<String>,
}

impl InputFlags {
    /// They win over what `inputs` has from a file.
    pub(crate) fn add_to(&self, inputs: &mut Inputs, app: &App) -> Result<()> {
        crate::arguments::hide_values(&self.input, &app.reporter);
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(VARIABLE_PREFIX)) {
                let value = value
                    .to_str()
                    .ok_or_else(|| Error::input(format!("{VARIABLE_PREFIX}{name} is not UTF-8")))?;
                inputs.offer(name, value)?;
            }
        }
        for pair in &self.input {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| Error::input("write --input NAME=VALUE"))?;
            inputs.give(name, value)?;
        }
        for pair in &self.input_file {
            let (name, path) =
                pair.split_once('=').ok_or_else(|| Error::input("write --input-file NAME=FILE"))?;
            inputs.give_file(name, Path::new(path))?;
        }
        if app.can_ask() {
            // An upgrade in steps is planned more than once.
            let (bars, answers) = (app.bars.clone(), Mutex::new(BTreeMap::<String, String>::new()));
            inputs.or_ask(move |input| {
                let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
                if let Some(answer) = answers.get(&input.name) {
                    return Ok(answer.clone());
                }
                let answer = bars.suspend(|| ask(input))?;
                answers.insert(input.name.clone(), answer.clone());
                Ok(answer)
            });
        }
        Ok(())
    }
}

fn ask(input: &Input) -> Result<String> {
    let question = printable(&format!("{} ({})", input.name, input.description));
    prompt::until_valid(|| {
        let answer = prompt::line(&question, input.secret)?;
        input.check(&answer)?;
        // What is not seen may be mistyped, and would become the password.
        match input.secret && prompt::line("Once more", true)? != answer {
            true => Err(Error::input(format!("the two values of {} differ", input.name))),
            false => Ok(answer),
        }
    })
}
