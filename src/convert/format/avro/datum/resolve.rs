//! Values of one schema version written in another, where that changes no value.

use serde_json::Value as Json;

use super::schema::{AvroSchema, Field, Kind, NodeId};
use super::value::AvroValue;
use crate::convert::format::avro::name::split;
use crate::model::varint;

/// A default may hold a record that needs defaults of its own, without end.
const MAX_DEFAULT_DEPTH: usize = 16;

/// Writes the record `base`, with `replacements` for some fields, as a record of `target`.
/// `None` if `target` cannot hold them. Fields of `base` that `target` has dropped are left out.
pub fn overlay(
    base: AvroValue,
    replacements: &[(&str, AvroValue)],
    target: &AvroSchema,
    out: &mut Vec<u8>,
) -> Option<()> {
    let Kind::Record(fields) = &target.nodes[AvroSchema::ROOT].kind else { return None };
    let has_place = |name: &str| fields.iter().any(|field| field.name == name);
    if !replacements.iter().all(|(name, _)| has_place(name)) {
        return None;
    }
    let values: Vec<_> = replacements.iter().copied().chain(base.fields()).collect();
    Writer { target, out }.record(&values, fields)
}

struct Writer<'a> {
    target: &'a AvroSchema,
    out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    fn record(&mut self, values: &[(&str, AvroValue)], fields: &[Field]) -> Option<()> {
        let named = |name: &str| values.iter().find(|value| value.0 == name);
        for field in fields {
            let aliased = || {
                let aliases = field.attributes.get("aliases")?.as_array()?;
                aliases.iter().find_map(|alias| named(alias.as_str()?))
            };
            match named(&field.name).or_else(aliased) {
                Some(&(_, value)) => self.value(value, field.node)?,
                None => self.default(field.attributes.get("default")?, field.node, 0)?,
            }
        }
        Some(())
    }

    fn value(&mut self, value: AvroValue, id: NodeId) -> Option<()> {
        if std::ptr::eq(value.schema, self.target) && value.node == id {
            self.out.extend(value.bytes);
            return Some(());
        }
        let (from, to) = (value.node(), &self.target.nodes[id]);
        if let Kind::Union(branches) = &to.kind {
            let is_alike = |branch: NodeId| {
                let to = &self.target.nodes[branch];
                std::mem::discriminant(&from.kind) == std::mem::discriminant(&to.kind)
                    && short_name(&from.full_name) == short_name(&to.full_name)
            };
            let mut choices: Vec<_> = branches.iter().copied().enumerate().collect();
            choices.sort_by_key(|&(_, branch)| !is_alike(branch));
            return self.first_branch(choices, |writer, branch| writer.value(value, branch));
        }
        let units = from.logical_type().zip(to.logical_type());
        if units.is_some_and(|(from, to)| from != to) || from.decimal_scale != to.decimal_scale {
            return None;
        }
        match (&from.kind, &to.kind) {
            (Kind::Long, Kind::Int) => self.integer(i32::try_from(value.integer()).ok()?.into()),
            (Kind::Int | Kind::Long, Kind::Float) => {
                let float = value.integer() as f32;
                (float as i64 == value.integer()).then(|| self.out.extend(float.to_le_bytes()))?;
            }
            (Kind::Int | Kind::Long, Kind::Double) => {
                let double = value.integer() as f64;
                (double as i64 == value.integer())
                    .then(|| self.out.extend(double.to_le_bytes()))?;
            }
            (Kind::Float, Kind::Double) => self.out.extend(f64::from(value.float()).to_le_bytes()),
            (Kind::Int, Kind::Long) | (Kind::String, Kind::Bytes) => self.out.extend(value.bytes),
            (Kind::Bytes, Kind::String) => self.sized(std::str::from_utf8(value.content()).ok()?),
            (Kind::Enum(_), Kind::Enum(symbols)) => self.symbol(value.text()?, symbols)?,
            (Kind::Record(_), Kind::Record(fields)) => {
                self.record(&value.fields().collect::<Vec<_>>(), fields)?;
            }
            (Kind::Array(_), &Kind::Array(item)) | (Kind::Map(_), &Kind::Map(item)) => {
                self.entries(value.entries(), |writer, value| writer.value(value, item))?;
            }
            (from, to) => (from == to).then(|| self.out.extend(value.bytes))?,
        }
        Some(())
    }

    fn default(&mut self, json: &Json, id: NodeId, depth: usize) -> Option<()> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEFAULT_DEPTH)?;
        // The default of `bytes` and `fixed` has a character for each byte.
        let binary =
            || json.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>();
        match &self.target.nodes[id].kind {
            Kind::Null => json.as_null()?,
            Kind::Boolean => self.out.push(json.as_bool()?.into()),
            Kind::Int => self.integer(i32::try_from(json.as_i64()?).ok()?.into()),
            Kind::Long => self.integer(json.as_i64()?),
            Kind::Float => self.out.extend((json.as_f64()? as f32).to_le_bytes()),
            Kind::Double => self.out.extend(json.as_f64()?.to_le_bytes()),
            Kind::String => self.sized(json.as_str()?),
            Kind::Bytes => self.sized(binary()?),
            Kind::Fixed(size) => self.out.extend(binary().filter(|all| all.len() as u64 == *size)?),
            Kind::Enum(symbols) => self.symbol(json.as_str()?, symbols)?,
            &Kind::Array(item) => {
                let items = json.as_array()?.iter().map(|json| (None, json)).collect();
                self.entries(items, |writer, json| writer.default(json, item, depth))?;
            }
            &Kind::Map(item) => {
                let entries = json.as_object()?.iter().map(|(key, json)| (Some(&**key), json));
                self.entries(entries.collect(), |writer, json| writer.default(json, item, depth))?;
            }
            Kind::Union(branches) => {
                let choices = branches.iter().copied().enumerate();
                self.first_branch(choices, |writer, branch| writer.default(json, branch, depth))?;
            }
            Kind::Record(fields) => {
                for field in fields {
                    let json =
                        json.as_object()?.get(&field.name).or(field.attributes.get("default"));
                    self.default(json?, field.node, depth)?;
                }
            }
        }
        Some(())
    }

    fn first_branch(
        &mut self,
        choices: impl IntoIterator<Item = (usize, NodeId)>,
        write: impl Fn(&mut Self, NodeId) -> Option<()>,
    ) -> Option<()> {
        let start = self.out.len();
        choices.into_iter().find_map(|(index, branch)| {
            self.out.truncate(start);
            self.integer(index as i64);
            write(self, branch)
        })
    }

    fn entries<T>(
        &mut self,
        entries: Vec<(Option<&str>, T)>,
        write: impl Fn(&mut Self, T) -> Option<()>,
    ) -> Option<()> {
        if !entries.is_empty() {
            self.integer(entries.len() as i64);
        }
        for (key, value) in entries {
            if let Some(key) = key {
                self.sized(key);
            }
            write(self, value)?;
        }
        self.out.push(0);
        Some(())
    }

    fn symbol(&mut self, symbol: &str, symbols: &[String]) -> Option<()> {
        self.integer(symbols.iter().position(|known| known == symbol)? as i64);
        Some(())
    }

    fn integer(&mut self, number: i64) {
        varint::write(number, self.out);
    }

    fn sized(&mut self, content: impl AsRef<[u8]>) {
        self.integer(content.as_ref().len() as i64);
        self.out.extend(content.as_ref());
    }
}

fn short_name(full_name: &Option<String>) -> Option<&str> {
    full_name.as_deref().map(|name| split(name).1)
}
