//! Settling the value of each input that the images declare, and the settings of their applications.

use sealift_image::description::Launch;
use sealift_image::{Error, Input, Result, report, text};

use super::DesiredState;
use crate::release::image::ClusterImage;
use crate::spec::cluster::{AppConfig, Cluster};
use crate::spec::inputs::{InputValue, InputValues};

impl DesiredState {
    /// Fails with all that are missing or wrong.
    pub(super) fn take_inputs(&mut self, asked: &Cluster, contents: &[ClusterImage]) -> Result<()> {
        let declared = || {
            contents
                .iter()
                .flat_map(|content| content.inputs().iter().map(move |input| (content, input)))
        };
        let names: Vec<&str> = declared().map(|(_, input)| input.name.as_str()).collect();
        let unknown = asked.inputs.given.0.keys().filter(|name| !names.contains(&name.as_str()));
        let mut errors: Vec<Error> = unknown.map(|name| undeclared(name, &names)).collect();
        let mut values = InputValues::new();
        for (content, input) in declared() {
            errors.extend(self.rival(input));
            let known = [&asked.inputs.given, &asked.settings.env, &asked.inputs.offered]
                .into_iter()
                .find_map(|env| env.0.get(&input.name));
            let earlier = values.get(&input.name).or(self.record.inputs.get(&input.name));
            let is_secret = input.secret || earlier.is_some_and(|it| it.secret);
            let value = known.or(earlier.map(|it| &it.value)).or(self
                .record
                .settings
                .env
                .0
                .get(&input.name));
            let value = match (value, &asked.inputs.prompt) {
                (Some(value), _) => value.clone(),
                _ if input.default.is_some() || !self.uses(content, input)? => continue,
                (None, Some(prompt)) if errors.is_empty() => prompt(input)?,
                (None, _) => {
                    errors.push(missing(content, input));
                    continue;
                }
            };
            if is_secret {
                report::conceal(&value);
            }
            errors
                .extend(input.check(&value).err().map(|error| error.with_help(how_to_give(input))));
            values.insert(input.name.clone(), InputValue { value, secret: is_secret });
        }
        self.record.inputs = values;
        match errors.is_empty() {
            true => Ok(()),
            false => Err(Error::several("Nothing was changed.", errors)),
        }
    }

    /// One that is only for the charts of applications which stay away needs no value.
    fn uses(&self, content: &ClusterImage, input: &Input) -> Result<bool> {
        let list = content.launch_list(&self.record.settings)?;
        let is_launched = |name: &String| {
            list.contains(&Launch::Application(name.clone()))
                && !self
                    .record
                    .uninstalled
                    .contains(&(content.installed.slot.clone(), name.clone()))
        };
        Ok(input.chart_values.is_empty()
            || input.chart_values.iter().any(|it| is_launched(&it.application)))
    }

    /// A setting that would hide the input's value, or that the input would hide.
    fn rival(&self, input: &Input) -> Option<Error> {
        let (name, configs) = (&input.name, &self.record.settings.configs);
        let mut envs = self
            .record
            .members
            .iter()
            .map(|member| &member.env)
            .chain(configs.values().map(|it| &it.env));
        let set_too = input.chart_values.iter().find(|place| {
            let values = configs.get(&place.application).and_then(|config| config.values.as_ref());
            values.is_some_and(|values| {
                !place.keys.iter().fold(values, |value, key| &value[key]).is_null()
            })
        });
        let problem = match set_too {
            Some(place) => format!(
                "the values of {} set {}, which is the input {name}",
                place.application,
                place.keys.join(".")
            ),
            None if envs.any(|env| env.0.contains_key(name)) => {
                format!(
                    "the env of a host or an application sets {name}, which is an input of the whole cluster"
                )
            }
            None => return None,
        };
        Some(
            Error::input(problem)
                .with_help(format!("take it out there, and {}", how_to_give(input))),
        )
    }

    /// Settings under a name that no application has may be those of a misspelt one, which would
    /// then go back to its defaults.
    pub(super) fn check_configs(&mut self, contents: &[ClusterImage]) -> Result<()> {
        let exists = |name: &str| contents.iter().any(|content| content.application(name).is_ok());
        let (configs, before) =
            (&self.record.settings.configs, self.before.iter().flat_map(|it| &it.settings.configs));
        let reset = before.filter(|(name, config)| {
            exists(name) && !configs.contains_key(*name) && **config != AppConfig::default()
        });
        let reset: Vec<&str> = reset.map(|(name, _)| name.as_str()).collect();
        for name in configs.keys().filter(|name| !exists(name)) {
            let Some(Err(error)) = contents.first().map(|content| content.application(name)) else {
                continue;
            };
            if !reset.is_empty() {
                let problem = format!(
                    "the file has settings for {name}, and going on would reset those of {}",
                    reset.join(", ")
                );
                return Err(error
                    .with_help("correct the name, or take those settings out")
                    .context(problem));
            }
            self.warnings.push(format!("the settings for {name} have no effect: {error}"));
        }
        Ok(())
    }
}

fn undeclared(name: &str, declared: &[&str]) -> Error {
    Error::input(format!("no image has the input {name}")).with_help(
        match text::nearest(name, declared) {
            Some(near) => format!("did you mean {near}?"),
            None => "take it out; `sealift inspect` lists an image's inputs".into(),
        },
    )
}

fn missing(content: &ClusterImage, input: &Input) -> Error {
    let Input { name, description, .. } = input;
    Error::input(format!("{} needs a value for {name}: {description}", content.installed.name))
        .with_help(how_to_give(input))
}

fn how_to_give(Input { name, .. }: &Input) -> String {
    format!(
        "give it by --input-file {name}=FILE, --input {name}=VALUE, the variable SEALIFT_INPUT_{name}, or spec.inputs in the Clusterfile"
    )
}
