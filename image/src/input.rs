//! A value that the site supplies when it installs an image.

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

/// Linux takes no environment variable above 128 KiB.
const MAX_VALUE: usize = 100 << 10;

/// What an `INPUT` line declares. Its sample is for the build alone, and is not kept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Input {
    /// That of its environment variable too.
    pub name: String,
    pub description: String,
    pub secret: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// A regular expression that the whole value must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chart_values: Vec<ChartValue>,
}

/// A place in the values of an application's chart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartValue {
    pub application: String,
    /// From the top: `["auth", "password"]`.
    pub keys: Vec<String>,
}

impl Input {
    /// Whether `value` will do. The error never quotes it.
    pub fn check(&self, value: &str) -> Result<()> {
        let problem = match self.regex()? {
            _ if value.len() > MAX_VALUE => "is larger than the limit of 100 KiB".into(),
            _ if value.contains('\0') => "has a NUL byte in it".into(),
            // An unset variable in a script must not become the password.
            None if value.is_empty() && self.default.as_deref() != Some("") => "is empty".into(),
            Some(regex) if !regex.is_match(value) => {
                format!("does not match {}", self.pattern.as_deref().unwrap_or_default())
            }
            _ => return Ok(()),
        };
        Err(Error::input(format!("the value of {} {problem}", self.name)))
    }

    /// Fails unless its pattern, if any, is a regular expression.
    pub fn check_pattern(&self) -> Result<()> {
        self.regex().map(drop)
    }

    fn regex(&self) -> Result<Option<Regex>> {
        // Alone first, as `a)(b` is sound between brackets.
        let whole =
            |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        self.pattern.as_deref().map(whole).transpose().map_err(|error| {
            Error::input(format!(
                "the pattern of {} is not a regular expression: {error}",
                self.name
            ))
        })
    }

    /// Sets each of its places in `values`, which are those of `application`, to the string `text`.
    pub fn set_in(&self, values: &mut Value, application: &str, text: &str) {
        for place in self.chart_values.iter().filter(|place| place.application == application) {
            let mut value = &mut *values;
            for key in &place.keys {
                if !value.is_object() {
                    *value = Value::Null;
                }
                value = &mut value[key];
            }
            *value = text.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_holds_for_the_whole_value_and_the_error_does_not_quote_it() {
        let input =
            Input { name: "PIN".into(), pattern: Some(r"\d+|no".into()), ..Input::default() };
        assert!(input.check("0123").is_ok() && input.check("no").is_ok());
        for wrong in ["12x", "xno", "1\n", ""] {
            let error = input.check(wrong).unwrap_err();
            assert_eq!(error.message(), r"the value of PIN does not match \d+|no");
        }
    }

    #[test]
    fn a_value_is_empty_only_if_its_default_is() {
        assert!(Input::default().check("").is_err());
        assert!(Input { default: Some(String::new()), ..Input::default() }.check("").is_ok());
    }

    #[test]
    fn a_chart_value_is_a_string_beside_the_sites_other_values() {
        let place = |application: &str, keys: [&str; 2]| ChartValue {
            application: application.into(),
            keys: keys.map(Into::into).into(),
        };
        let chart_values =
            vec![place("db", ["auth", "pin"]), place("db", ["a", "b"]), place("web", ["c", "d"])];
        let mut values = json!({"auth": {"user": "ann"}, "a": 7});
        Input { chart_values, ..Input::default() }.set_in(&mut values, "db", "007");
        assert_eq!(values, json!({"auth": {"user": "ann", "pin": "007"}, "a": {"b": "007"}}));
    }
}
