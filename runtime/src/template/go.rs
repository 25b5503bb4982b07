//! Go templates, with the functions of Sprig and Helm that cluster files and images use.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gtmpl_ng::{Context, Func, FuncError, Limits, Number, Template, Value};
use sealift_image::{Digest, Error, Result};
use serde_json::Value as Json;

use crate::spec::env::Env;
use crate::spec::names::nth_address;
use crate::yaml::{to_yaml, yaml_documents};

/// What Go prints for a key that the data lacks.
pub(crate) const NO_VALUE: &str = "<no value>";
const MAX_WIDTH: i64 = 1 << 12;

/// Where a template comes from decides what it may see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    /// It may read the operator's environment.
    Operator,
    Image,
}

pub(crate) fn render(text: &str, name: &str, data: &Json, author: Author) -> Result<String> {
    // The engine limits how deep a template nests, but not to what a usual stack holds.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        let rendering = thread.spawn_scoped(scope, || render_here(text, name, data, author))?;
        rendering.join().map_err(|_| Error::failed(format!("rendering {name} crashed")))?
    })
}

fn render_here(text: &str, name: &str, data: &Json, author: Author) -> Result<String> {
    let mut template =
        Template::with_limits(Limits::DEFAULT.with_deadline(Duration::from_secs(10)));
    template.name = name.into();
    template.add_funcs(FUNCTIONS);
    if author == Author::Operator {
        template.add_func("env", |args| map(args, |name| std::env::var(name).unwrap_or_default()));
    }
    let fault = |error: &dyn std::fmt::Display| {
        let first = error.to_string().lines().next().unwrap_or("").to_owned();
        Error::input(first).context(format!("cannot render {name}"))
    };
    super::nesting::check(text).map_err(|error| fault(&error))?;
    template.parse(text).map_err(|error| fault(&error))?;
    template.render(&Context::from(from_json(data))).map_err(|error| fault(&error))
}

/// In old sealer a value with `;` is a list, so that reading is tried if the plain one fails.
pub(crate) fn render_with_env(text: &str, name: &str, env: &Env) -> Result<String> {
    let data = |lists: bool| {
        let value = |value: &String| match lists && value.contains(';') {
            true => value.split(';').collect(),
            false => Json::from(&**value),
        };
        env.0.iter().map(|(name, text)| (name.clone(), value(text))).collect()
    };
    render(text, name, &data(false), Author::Image)
        .or_else(|error| render(text, name, &data(true), Author::Image).map_err(|_| error))
}

/// A line of an htpasswd file. Its salt comes from the login, so that all hosts get one line.
pub(crate) fn htpasswd(user: &str, password: &str) -> Result<String> {
    let mut salt = [0; 16];
    salt.copy_from_slice(&Digest::of(format!("{user}:{password}").as_bytes()).as_bytes()[..16]);
    let hash = bcrypt::hash_with_salt(password, 10, salt).map_err(|e| Error::from_source(&e))?;
    Ok(format!("{user}:{}", hash.format_for_version(bcrypt::Version::TwoA)))
}

type Answer = std::result::Result<Value, FuncError>;

const FUNCTIONS: &[(&str, Func)] = &[
    ("b64enc", |args| map(args, |text| STANDARD.encode(text))),
    ("b64dec", |args| {
        let [text] = texts(args)?;
        Ok(String::from_utf8_lossy(&STANDARD.decode(text).map_err(fault)?).into())
    }),
    ("default", |args| {
        Ok(first_set(args.iter().rev()).or(args.first()).cloned().unwrap_or(Value::Nil))
    }),
    ("coalesce", |args| Ok(first_set(args.iter()).cloned().unwrap_or(Value::Nil))),
    ("empty", |args| Ok(first_set(args.iter()).is_none().into())),
    ("required", |args| {
        let [message, value] = exactly(args)?;
        if text(value).is_empty() { Err(fault(message)) } else { Ok(value.clone()) }
    }),
    ("fail", |args| Err(fault(&exactly::<1>(args)?[0]))),
    ("ternary", |args| {
        let [yes, no, condition] = exactly(args)?;
        Ok(if is_empty(condition) { no } else { yes }.clone())
    }),
    ("quote", |args| map(args, |text| Json::from(text).to_string())),
    ("squote", |args| map(args, |text| format!("'{text}'"))),
    ("toString", |args| map(args, str::to_owned)),
    ("upper", |args| map(args, str::to_uppercase)),
    ("lower", |args| map(args, str::to_lowercase)),
    ("trim", |args| map(args, |text| text.trim().into())),
    ("sha256sum", |args| map(args, |text| Digest::of(text.as_bytes()).hex())),
    ("trimPrefix", |args| {
        texts(args).map(|[a, text]| text.strip_prefix(&a).unwrap_or(&text).into())
    }),
    ("trimSuffix", |args| {
        texts(args).map(|[a, text]| text.strip_suffix(&a).unwrap_or(&text).into())
    }),
    ("trimAll", |args| texts(args).map(|[a, text]| text.trim_matches(|c| a.contains(c)).into())),
    ("contains", |args| texts(args).map(|[part, text]| text.contains(&part).into())),
    ("hasPrefix", |args| texts(args).map(|[part, text]| text.starts_with(&part).into())),
    ("hasSuffix", |args| texts(args).map(|[part, text]| text.ends_with(&part).into())),
    ("replace", |args| {
        let [old, new, text] = texts(args)?;
        match text.matches(&old).count().saturating_mul(new.len()) > 1 << 24 {
            true => Err(fault("replace would make more than 16 MiB")),
            false => Ok(text.replace(&old, &new).into()),
        }
    }),
    ("splitList", |args| texts(args).map(|[at, text]| text.split(&at).collect::<Vec<_>>().into())),
    ("split", |args| {
        let [at, text] = texts(args)?;
        let parts = text.split(&at).enumerate().map(|(n, part)| (format!("_{n}"), part.into()));
        Ok(Value::Map(parts.collect()))
    }),
    ("join", |args| {
        let [between, list] = exactly(args)?;
        Ok(items(list).iter().map(text).collect::<Vec<_>>().join(&text(between)).into())
    }),
    ("indent", |args| indent("", args)),
    ("nindent", |args| indent("\n", args)),
    ("int", |args| Ok(number(&exactly::<1>(args)?[0]).into())),
    ("atoi", |args| Ok(number(&exactly::<1>(args)?[0]).into())),
    ("add", |args| Ok(args.iter().map(number).fold(0, i64::wrapping_add).into())),
    ("mul", |args| Ok(args.iter().map(number).fold(1, i64::wrapping_mul).into())),
    ("sub", |args| exactly(args).map(|[a, b]| number(a).wrapping_sub(number(b)).into())),
    ("list", |args| Ok(Value::Array(args.into()))),
    ("first", |args| exactly(args).map(|[list]| items(list).first().cloned().into())),
    ("last", |args| exactly(args).map(|[list]| items(list).last().cloned().into())),
    ("has", |args| exactly(args).map(|[item, list]| items(list).contains(item).into())),
    ("dict", |args| {
        let pairs = args.as_chunks().0.iter().map(|[key, value]| (text(key), value.clone()));
        Ok(Value::Map(pairs.collect()))
    }),
    ("hasKey", |args| exactly(args).map(|[map, key]| to_json(map).get(text(key)).is_some().into())),
    ("toJson", |args| exactly(args).map(|[value]| to_json(value).to_string().into())),
    ("toYaml", |args| {
        let [value] = exactly(args)?;
        Ok(to_yaml(&to_json(value)).map_err(fault)?.trim_end_matches('\n').into())
    }),
    ("fromYaml", parse),
    ("fromYamlArray", parse),
    ("fromJson", parse),
    ("fromJsonArray", parse),
    ("ipNet", |args| {
        let [network] = texts(args)?;
        Ok(network.parse::<ipnet::IpNet>().map_err(fault)?.trunc().to_string().into())
    }),
    ("ipAt", |args| {
        let [network, at] = exactly(args)?;
        let (network, at) = (text(network).parse().map_err(fault)?, number(at).unsigned_abs());
        let address = nth_address(&network, at);
        Ok(address.ok_or_else(|| fault("the network has no such address"))?.to_string().into())
    }),
    ("semverCompare", |args| {
        let [range, version] = texts(args)?;
        let version = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or("");
        let version = version.parse().map_err(fault)?;
        let range = range.replace('v', "").replace("-0", "");
        let ranges = range.split("||").map(|range| range.trim().parse::<semver::VersionReq>());
        let ranges = ranges.collect::<std::result::Result<Vec<_>, _>>().map_err(fault)?;
        Ok(ranges.iter().any(|range| range.matches(&version)).into())
    }),
    ("htpasswd", |args| {
        let [user, password] = texts(args)?;
        Ok(htpasswd(&user, &password).map_err(fault)?.into())
    }),
];

fn fault(cause: impl ToString) -> FuncError {
    FuncError::Generic(cause.to_string())
}

fn exactly<const N: usize>(args: &[Value]) -> std::result::Result<&[Value; N], FuncError> {
    args.try_into().map_err(|_| fault(format!("it takes {N} arguments, not {}", args.len())))
}

fn texts<const N: usize>(args: &[Value]) -> std::result::Result<[String; N], FuncError> {
    Ok(exactly::<N>(args)?.each_ref().map(text))
}

fn map(args: &[Value], change: impl Fn(&str) -> String) -> Answer {
    texts(args).map(|[text]| change(&text).into())
}

fn text(value: &Value) -> String {
    if matches!(value, Value::NoValue | Value::Nil) { String::new() } else { value.to_string() }
}

fn number(value: &Value) -> i64 {
    text(value).trim().parse().unwrap_or(0)
}

fn items(list: &Value) -> &[Value] {
    if let Value::Array(items) = list { items } else { std::slice::from_ref(list) }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::NoValue | Value::Nil | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Map(entries) | Value::Object(entries) => entries.is_empty(),
        Value::Number(number) => number.to_string() == "0",
        Value::Bool(true) | Value::Function(_) => false,
    }
}

fn first_set<'a>(mut values: impl Iterator<Item = &'a Value>) -> Option<&'a Value> {
    values.find(|value| !is_empty(value))
}

fn indent(start: &str, args: &[Value]) -> Answer {
    let [width, lines] = exactly(args)?;
    let margin = " ".repeat(number(width).clamp(0, MAX_WIDTH) as usize);
    Ok(format!("{start}{margin}{}", text(lines).replace('\n', &format!("\n{margin}"))).into())
}

fn parse(args: &[Value]) -> Answer {
    let [text] = texts(args)?;
    Ok(yaml_documents(&text, "the text").map_err(fault)?.first().map_or(Value::Nil, from_json))
}

fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::String(text) => text.into(),
        Json::Number(number) => Value::Number(match number.as_i64() {
            Some(whole) => Number::signed(whole),
            None => Number::float(number.as_f64().unwrap_or_default()),
        }),
        Json::Array(items) => Value::Array(items.iter().map(from_json).collect()),
        Json::Object(entries) => {
            Value::Map(entries.iter().map(|(key, it)| (key.clone(), from_json(it))).collect())
        }
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::NoValue | Value::Nil | Value::Function(_) => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Number(number) => number.as_i64().map_or(number.as_f64().into(), Json::from),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) | Value::Object(entries) => {
            entries.iter().map(|(key, it)| (key.clone(), to_json(it))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(text: &str) -> Result<String> {
        let mut env = Env::default();
        ["A=$x \"y\" 'z' <&>", "L=a;b", "NET=10.96.0.0/22"]
            .iter()
            .for_each(|it| env.set(it).unwrap());
        render_with_env(text, "t", &env)
    }

    #[test]
    fn values_arrive_exactly_and_functions_work_as_in_go() {
        let cases = [
            ("{{ .A }}", "$x \"y\" 'z' <&>"),
            ("{{ .A | b64enc | b64dec }}", "$x \"y\" 'z' <&>"),
            ("{{ .B }}", NO_VALUE),
            ("{{ .L }}", "a;b"),
            ("{{ range .L }}[{{ . }}]{{ end }}", "[a][b]"),
            ("{{ .B | default \"x\" | quote }} {{ default 1 .L }}", "\"x\" a;b"),
            ("{{ ipAt .NET 10 }}", "10.96.0.10"),
            ("k:{{ splitList \";\" .L | toYaml | nindent 2 }}", "k:\n  - a\n  - b"),
            ("{{ if semverCompare \">=1.26.0-0\" \"v1.34.3\" }}new{{ end }}", "new"),
        ];
        for (text, wanted) in cases {
            assert_eq!(rendered(text).unwrap(), wanted, "{text}");
        }
        let line = rendered("{{ htpasswd \"a\" \"b\" }}").unwrap();
        assert!(bcrypt::verify("b", line.strip_prefix("a:").unwrap()).unwrap());
    }

    #[test]
    fn an_image_cannot_read_the_operators_environment() {
        assert!(rendered("{{ env \"PATH\" }}").unwrap_err().to_string().contains("env"));
    }

    #[test]
    fn deep_nesting_and_endless_templates_are_errors() {
        let nested = |open: &str, depth| {
            rendered(&format!(
                "{{{{/* it's */}}}}{{{{ {}1{} }}}}",
                open.repeat(depth),
                ")".repeat(depth)
            ))
        };
        assert_eq!(nested("(", 20).unwrap(), "1");
        for open in ["(", r#"(print ")\"}}" "#] {
            assert!(nested(open, 100_000).unwrap_err().to_string().contains("64 deep"));
        }
        let chain = |count| {
            rendered(
                &["{{ if true }}a", &"{{- else if true }}".repeat(count), "{{ end }}"].concat(),
            )
        };
        assert_eq!(chain(1000).unwrap(), "a");
        assert!(chain(100_000).unwrap_err().to_string().contains("1000 `else`"));
        assert!(
            rendered("{{ define \"a\" }}{{ template \"a\" }}{{ end }}{{ template \"a\" }}")
                .is_err()
        );
    }
}
