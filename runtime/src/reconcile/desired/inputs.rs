//! Settling the value of each input that the images declare, and the settings of their applications.

use sealift_image::description::{Action, Launch};
use sealift_image::{ChartValue, Error, Input, Result, report, text};

use super::DesiredState;
use crate::release::image::ClusterImage;
use crate::spec::cluster::{AppConfig, Cluster, Settings};
use crate::spec::inputs::InputValue;

impl DesiredState {
    /// Fails with all that are missing or wrong. A value that no image asks for any more is kept,
    /// as the next image may ask for it again.
    pub(super) fn take_inputs(&mut self, asked: &Cluster, contents: &[ClusterImage]) -> Result<()> {
        let declared = || {
            contents
                .iter()
                .flat_map(|content| content.inputs().iter().map(move |input| (content, input)))
        };
        let names: Vec<&str> = declared().map(|(_, input)| input.name.as_str()).collect();
        let unknown = asked.inputs.given.0.keys().filter(|name| !names.contains(&name.as_str()));
        let mut errors: Vec<Error> = unknown.map(|name| undeclared(name, &names)).collect();
        self.record.inputs.retain(|name, _| {
            names.contains(&name.as_str()) || !asked.settings.env.0.contains_key(name)
        });
        for (content, input) in declared() {
            let (name, record) = (&input.name, &self.record);
            errors.extend(self.hidden_by_env(input));
            errors.extend(in_values(input, &asked.settings).map(|(place, _)| {
                let problem = format!(
                    "the values of {} set {}, which is the input {name}",
                    place.application,
                    place.keys.join(".")
                );
                Error::input(problem)
                    .with_help(format!("take it out there, and {}", how_to_give(input)))
            }));
            let earlier = record.inputs.get(name);
            let secret = input.secret || earlier.is_some_and(|it| it.secret);
            // Before it was an input, the site may have set it as env or as a chart value.
            let settings = self.before.iter().map(|it| &it.settings);
            let plain = settings
                .filter_map(|it| {
                    it.env.0.get(name).cloned().or(in_values(input, it).map(|(_, text)| text))
                })
                .next();
            let earlier = earlier.map(|it| it.value.clone()).or(plain);
            let given = asked.inputs.given.0.get(name).or(asked.settings.env.0.get(name));
            let offered = asked.inputs.offered.0.get(name).filter(|_| given.is_none());
            if offered.zip(earlier.as_ref()).is_some_and(|(new, old)| new != old) {
                self.cautions.push(format!("This changes the value of the input {name}."));
            }
            let value = match (given.or(offered).cloned().or(earlier), &asked.inputs.prompt) {
                (Some(value), _) => value,
                _ if input.default.is_some() || !self.uses(content, input)? => continue,
                (None, Some(prompt)) if errors.is_empty() => prompt(input)?,
                (None, _) => {
                    errors.push(missing(content, input));
                    continue;
                }
            };
            if secret {
                report::conceal(&value);
            }
            errors
                .extend(input.check(&value).err().map(|error| error.with_help(how_to_give(input))));
            self.record.inputs.insert(
                name.clone(),
                InputValue { value, secret, chart_values: input.chart_values.clone() },
            );
        }
        refuse(errors)
    }

    /// For hosts that join with env of their own.
    pub(super) fn check_env(&self, contents: &[ClusterImage]) -> Result<()> {
        refuse(
            contents
                .iter()
                .flat_map(ClusterImage::inputs)
                .filter_map(|input| self.hidden_by_env(input))
                .collect(),
        )
    }

    /// Whether a chart takes it, or anything runs that could read it.
    fn uses(&self, content: &ClusterImage, input: &Input) -> Result<bool> {
        let is_reader = |item: &Launch| match item {
            Launch::Command(_) => true,
            Launch::Application(name)
                if self
                    .record
                    .uninstalled
                    .contains(&(content.installed.slot.clone(), name.clone())) =>
            {
                false
            }
            Launch::Application(name) => {
                let is_script =
                    |action: &Action| matches!(action, Action::Script(_) | Action::Command(_));
                input.chart_values.iter().any(|it| it.application == *name)
                    || content.application(name).is_ok_and(|it| it.actions.iter().any(is_script))
            }
        };
        let list = content.launch_list(&self.record.settings)?;
        Ok(input.chart_values.is_empty() && !list.is_empty()
            || list.iter().any(is_reader)
            || !content.templates(content.image())?.is_empty())
    }

    fn hidden_by_env(&self, input: &Input) -> Option<Error> {
        let (name, configs) = (&input.name, self.record.settings.configs.values());
        let mut envs =
            self.record.members.iter().map(|member| &member.env).chain(configs.map(|it| &it.env));
        envs.any(|env| env.0.contains_key(name)).then(|| {
            Error::input(format!("the env of a host or an application sets {name}, which is an input of the whole cluster"))
                .with_help(format!("take it out there, and {}", how_to_give(input)))
        })
    }

    /// An image from before a chart value became an input must get it as a value again.
    pub(super) fn return_inputs_to_values(&mut self, earlier: &Settings) {
        for recorded in self.record.inputs.values() {
            let mut input = Input::default();
            input.chart_values.clone_from(&recorded.chart_values);
            let Some((ChartValue { application, .. }, _)) = in_values(&input, earlier) else {
                continue;
            };
            let config = self.record.settings.configs.entry(application.clone()).or_default();
            input.set_in(config.values.get_or_insert_default(), application, &recorded.value);
        }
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

/// The first of the input's places that `settings` has a value at, with that value as text.
fn in_values<'a>(input: &'a Input, settings: &Settings) -> Option<(&'a ChartValue, String)> {
    input.chart_values.iter().find_map(|place| {
        let values = settings.configs.get(&place.application)?.values.as_ref()?;
        let value = place.keys.iter().fold(values, |value, key| &value[key]);
        (!value.is_null())
            .then(|| (place, value.as_str().map_or_else(|| value.to_string(), Into::into)))
    })
}

fn refuse(errors: Vec<Error>) -> Result<()> {
    if errors.is_empty() { Ok(()) } else { Err(Error::several("Nothing was changed.", errors)) }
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
