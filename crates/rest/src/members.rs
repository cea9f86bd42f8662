//! Reads a request's body by a table, which says what each member is on a command line. So a request is checked by the
//! same code as a command, and gets the same messages.

use anyhow::{Context, Result, bail, ensure};
use muster_slurm::json::common::Resource;
use serde::Deserialize;
use serde_json::{Map, Value, json};

const MAX_OBJECTS: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    /// Plain, or in Slurm's object. It is -1 if it is infinite.
    Number,
    /// Seconds since 1970.
    Time,
    Flag,
    List,
    /// A list that cannot name a file, as a command's can.
    Hosts,
    Resources,
    /// Texts that are kept apart.
    Texts,
    Object(&'static [Member]),
    Objects(&'static [Member]),
    /// The limits in this table.
    Limits(muster_slurm::json::limits::LimitTable),
    /// What an answer has, and a client may send back.
    ReadOnly,
}

/// Its path, with dots; its kind; and its key on a command line, if it has one.
pub(crate) type Member = (&'static str, Kind, &'static str);

/// A table, with its limits listed one by one.
fn expand(table: &[Member]) -> Vec<(String, Kind, &'static str)> {
    let mut members = Vec::new();
    for &(path, kind, key) in table {
        let Kind::Limits(limits) = kind else {
            members.push((path.into(), kind, key));
            continue;
        };
        let kept = limits.iter().filter(|(_, key)| *key != "MinPrioThreshold");
        members.extend(kept.map(|&(rest, key)| {
            (
                format!("{path}{rest}"),
                if key.contains("TRES") {
                    Kind::Resources
                } else {
                    Kind::Number
                },
                key,
            )
        }));
    }
    members
}

/// The members that an object has.
#[derive(Default)]
pub(crate) struct Given {
    texts: Vec<(String, &'static str, String)>,
    lists: Vec<(String, Vec<String>)>,
    objects: Vec<(String, Given)>,
}

impl Given {
    pub(crate) fn read(value: &Value, table: &[Member]) -> Result<Self> {
        let mut given = Self::default();
        given.take_all("", value.as_object().context("write an object")?, &expand(table))?;
        Ok(given)
    }

    pub(crate) fn text(&self, path: &str) -> Option<&str> {
        self.texts
            .iter()
            .find(|(given, ..)| given == path)
            .map(|(.., text)| text.as_str())
    }

    pub(crate) fn required(&self, path: &str) -> Result<&str> {
        self.text(path)
            .filter(|text| !text.is_empty())
            .with_context(|| format!("the member {path} is missing"))
    }

    pub(crate) fn texts(&self, path: &str) -> &[String] {
        self.lists
            .iter()
            .find(|(given, _)| given == path)
            .map_or(&[], |(_, texts)| texts)
    }

    pub(crate) fn objects<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Self> {
        self.objects
            .iter()
            .filter(move |(given, _)| given == path)
            .map(|(_, object)| object)
    }

    /// The path, key and value of each that has a key.
    pub(crate) fn keyed(&self) -> impl Iterator<Item = (&str, &'static str, &str)> {
        let keyed = self.texts.iter().filter(|(_, key, _)| !key.is_empty());
        keyed.map(|(path, key, text)| (path.as_str(), *key, text.as_str()))
    }

    /// Each as `Key=Value`.
    pub(crate) fn words(&self) -> Vec<String> {
        self.keyed().map(|(_, key, text)| format!("{key}={text}")).collect()
    }

    fn take_all(
        &mut self,
        prefix: &str,
        object: &Map<String, Value>,
        table: &[(String, Kind, &'static str)],
    ) -> Result<()> {
        for (name, value) in object.iter().filter(|(_, value)| !value.is_null()) {
            let path = format!("{prefix}{name}");
            match (table.iter().find(|(known, ..)| *known == path), value) {
                (Some(&(_, kind, key)), _) => self
                    .take(&path, kind, key, value)
                    .with_context(|| format!("in {path}"))?,
                _ if asks_nothing(value) => {}
                (None, Value::Object(inner)) if !inner.contains_key("set") => {
                    self.take_all(&format!("{path}."), inner, table)?
                }
                (None, _) => bail!("the member {path:?} is not supported; leave it out"),
            }
        }
        Ok(())
    }

    fn take(&mut self, path: &str, kind: Kind, key: &'static str, value: &Value) -> Result<()> {
        let text = match kind {
            Kind::Text => Some(text(value)?),
            Kind::Number => number(value)?,
            Kind::Time => number(value)?
                .filter(|seconds| seconds != "0" && seconds != "-1")
                .map(|seconds| format!("uts{seconds}")),
            Kind::Flag => Some(
                if value.as_bool().context("write true or false")? {
                    "yes"
                } else {
                    "no"
                }
                .into(),
            ),
            Kind::List | Kind::Hosts => Some(texts(value)?.join(",")).filter(|list| !list.is_empty()),
            Kind::Resources => {
                let item = |resource: &Resource| format!("{}={}", resource.full_name(), resource.count);
                Some(Vec::from_iter(Vec::<Resource>::deserialize(value)?.iter().map(item)).join(","))
                    .filter(|list| !list.is_empty())
            }
            Kind::Texts => {
                self.lists.push((path.into(), texts(value)?));
                None
            }
            Kind::Object(table) => {
                self.objects.push((path.into(), Self::read(value, table)?));
                None
            }
            Kind::Objects(table) => {
                let objects = value.as_array().context("write a list")?;
                ensure!(objects.len() <= MAX_OBJECTS, "send at most {MAX_OBJECTS} at a time");
                for object in objects {
                    self.objects.push((path.into(), Self::read(object, table)?));
                }
                None
            }
            Kind::Limits(_) | Kind::ReadOnly => None,
        };
        if let (Kind::Hosts, Some(hosts)) = (kind, &text) {
            check_hosts(hosts)?;
        }
        self.texts.extend(text.map(|text| (path.into(), key, text)));
        Ok(())
    }
}

/// On a command line, a slash would make it the name of a file, which this process would then read.
pub(crate) fn check_hosts(list: &str) -> Result<()> {
    ensure!(!list.contains('/'), "{list:?} is not a list of nodes");
    Ok(())
}

/// Generated clients send these for members that their user has not set.
fn asks_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) => false,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.get("set") == Some(&Value::Bool(false)),
    }
}

fn text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) if text.contains('\0') => bail!("a text cannot have a zero byte"),
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => bail!("write a string"),
    }
}

fn texts(value: &Value) -> Result<Vec<String>> {
    match value {
        Value::Array(items) => items.iter().map(text).collect(),
        // Older clients send an environment so.
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| text(&format!("{name}={}", text(value)?).into()))
            .collect(),
        one => Ok(vec![text(one)?]),
    }
}

fn number(value: &Value) -> Result<Option<String>> {
    let is = |flag: &str| value.get(flag).and_then(Value::as_bool);
    match value {
        Value::Object(_) if is("infinite") == Some(true) => Ok(Some("-1".into())),
        Value::Object(_) if is("set") == Some(false) => Ok(None),
        Value::Object(members) => members.get("number").map(text).transpose(),
        plain => text(plain).map(Some).context("write a number"),
    }
}

/// For the OpenAPI description.
pub(crate) fn schema(table: &[Member]) -> Value {
    let mut whole = json!({"type": "object"});
    for (path, kind, _) in expand(table) {
        let slot = path.split('.').fold(&mut whole, |object, name| {
            object["type"] = "object".into();
            &mut object["properties"][name]
        });
        let list = |items| json!({"type": "array", "items": items});
        *slot = match kind {
            Kind::Text => json!({"type": "string"}),
            Kind::Flag => json!({"type": "boolean"}),
            Kind::Number | Kind::Time => {
                json!({"oneOf": [{"type": "number"}, {"$ref": "#/components/schemas/Number_double"}]})
            }
            Kind::List | Kind::Hosts | Kind::Texts => list(json!({"type": "string"})),
            Kind::Resources => list(json!({"$ref": "#/components/schemas/Resource"})),
            Kind::Object(inner) => schema(inner),
            Kind::Objects(inner) => list(schema(inner)),
            Kind::Limits(_) | Kind::ReadOnly => json!({"readOnly": true}),
        };
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[Member] = &[
        ("time", Kind::Number, "Time"),
        ("nodes", Kind::Hosts, "Nodes"),
        ("a.b", Kind::Text, "B"),
    ];

    fn words(body: Value) -> Result<String, String> {
        Given::read(&body, TABLE)
            .map(|given| given.words().join(" "))
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_number_may_be_plain_unset_or_infinite() {
        for (time, expected) in [
            (json!(5), "Time=5"),
            (json!({"set": true, "number": 5}), "Time=5"),
            (json!({"set": false, "number": 5}), ""),
            (json!({"set": false, "infinite": true}), "Time=-1"),
        ] {
            assert_eq!(words(json!({"time": time})).unwrap(), expected);
        }
    }

    #[test]
    fn a_member_that_is_not_known_is_refused_unless_it_asks_nothing() {
        assert_eq!(
            words(json!({"a": {"b": "x", "c": []}, "reboot": false})).unwrap(),
            "B=x"
        );
        assert!(words(json!({"a": {"c": 1}})).unwrap_err().contains("\"a.c\""));
    }

    #[test]
    fn a_list_of_nodes_never_names_a_file() {
        assert!(
            words(json!({"nodes": ["n1", "/etc/passwd"]}))
                .unwrap_err()
                .contains("not a list of nodes")
        );
    }
}
