//! The inputs of a stage, which are checked once its applications are known.

use sealift_image::description::Action;
use sealift_image::{Input, Result};

use super::apps;
use crate::kubefile::{Place, Word};
use crate::stage::Stage;

/// Each comes with its line and its sample, and replaces an inherited one of the same name.
pub(super) fn declare(
    stage: &mut Stage,
    inputs: Vec<(Place, Input, Option<String>)>,
) -> Result<()> {
    for (at, (place, input, sample)) in inputs.iter().enumerate() {
        if let Some((earlier, ..)) = inputs[..at].iter().find(|(_, it, _)| it.name == input.name) {
            return Err(place.error(format!("{} is already declared at {earlier}", input.name)));
        }
        let known = &mut stage.image.description.inputs;
        known.retain(|inherited| inherited.name != input.name);
        for value in &input.chart_values {
            if let Some(other) = known.iter().find(|other| other.chart_values.contains(value)) {
                return Err(place.error(format!("{} sets the same chart value", other.name)));
            }
        }
        known.push(input.clone());
        stage.samples.remove(&input.name);
        stage.samples.extend(sample.clone().map(|sample| (input.name.clone(), sample)));
        for value in input.chart_values.iter().filter(|_| !stage.partial) {
            let name = Word { text: value.application.clone(), place: place.clone() };
            if !apps::find(&mut stage.image, &name)?
                .actions
                .iter()
                .any(|it| matches!(it, Action::Chart(_)))
            {
                return Err(place
                    .error(format!(
                        "--value is for a chart that sealift installs, and {} has none",
                        name.text
                    ))
                    .with_help(format!(
                        "scripts and commands see ${0}, and .tmpl files {{{{ .{0} }}}}",
                        input.name
                    )));
            }
        }
    }
    Ok(())
}
