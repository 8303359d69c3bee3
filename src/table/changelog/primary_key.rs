//! The text of `primary-key`, from a row or from a Kafka key.

use std::borrow::Cow;

use crate::model::BadRecord;
use crate::table::key::{Key, no_key};
use crate::table::spelling;
use crate::table::store::{StateKey, Store, StoreError};
use crate::table::value::Value;

pub struct PrimaryKey {
    fields: Vec<String>,
    /// A bare Kafka key stands for a primary key of one field until a row shows otherwise.
    keys_differ: bool,
}

impl PrimaryKey {
    /// `None` with no fields: the Kafka key identifies a row.
    pub fn open(fields: &[String], store: &Store) -> Result<Option<Self>, StoreError> {
        let keys_differ = store.get(&StateKey::keys_differ())?.is_some();
        Ok((!fields.is_empty()).then(|| Self { fields: fields.to_vec(), keys_differ }))
    }

    /// One field as text, or a JSON array of several.
    pub fn of<'a>(&self, row: Value<'a>) -> Result<Cow<'a, [u8]>, BadRecord> {
        let missing = |name: &str| {
            BadRecord::new("missing_key", format!("the primary key {name:?} is missing or null"))
        };
        let field = |name: &str| row.filled_field(name).ok_or_else(|| missing(name));
        if let [name] = &self.fields[..] {
            return field(name)?.whole_text()?.ok_or_else(|| missing(name));
        }
        let mut array = Vec::new();
        for name in &self.fields {
            array.push(if array.is_empty() { b'[' } else { b',' });
            field(name)?.write_canonical(&mut array)?;
        }
        array.push(b']');
        Ok(array.into())
    }

    /// Whether Debezium's `before` holds the fields, and not what it fills unlogged columns with.
    pub fn is_logged_in(&self, before: Value) -> bool {
        self.fields.iter().all(|name| before.field(name).is_some_and(|it| !it.is_unlogged()))
    }

    /// With no stored rows, only the Kafka key can tell a true zero from one that was not logged.
    pub fn check_is_known(&self, before: Value, key: Option<&Key>) -> Result<(), BadRecord> {
        if self.is_logged_in(before) || key.is_some_and(|key| self.is_given_by(key, before)) {
            return Ok(());
        }
        let cause = "`before` has a zero or an empty text for `primary-key`, as for a column that \
                     was not logged. Use `changelog-producer: lookup`, which knows the row";
        Err(BadRecord::new("missing_key", cause))
    }

    fn is_given_by(&self, key: &Key, row: Value) -> bool {
        matches!((self.in_key(Some(key)), self.of(row)), (Ok(one), Ok(other)) if one == other)
    }

    pub fn has_any_of(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.fields.contains(name))
    }

    /// From a Kafka key that is a structure with the fields.
    pub fn in_fields_of<'a>(&self, key: &'a Key) -> Result<Option<Cow<'a, [u8]>>, BadRecord> {
        if let Some(fields) = key.fields()? {
            return Ok(self.of(fields).ok());
        }
        // `Struct{...}` does not tell 7 from "7", which only an array of several fields does.
        let json = spelling::struct_as_json(key.bytes).filter(|_| self.fields.len() == 1);
        Ok(json.and_then(|json| Some(self.of(Value::json(&json)).ok()?.into_owned().into())))
    }

    /// What the Kafka key of a delete gives.
    pub fn in_key<'a>(&self, key: Option<&'a Key>) -> Result<Cow<'a, [u8]>, BadRecord> {
        let key = key.ok_or_else(no_key)?;
        if let Some(text) = self.in_fields_of(key)? {
            return Ok(text);
        }
        key.check_is_text()?;
        if key.fields()?.is_none() && self.fields.len() == 1 && !self.keys_differ {
            return key.common_text();
        }
        let fields = self.fields.join(", ");
        let cause = format!("neither the delete nor its Kafka key gives {fields}");
        Err(BadRecord::new("missing_key", cause))
    }

    pub fn compare(&mut self, key: Option<&Key>, primary_key: &[u8], store: &mut Store) {
        if self.keys_differ || self.fields.len() != 1 {
            return;
        }
        if key.is_some_and(|key| !key.common_text().is_ok_and(|text| *text == *primary_key)) {
            self.keys_differ = true;
            store.put(&StateKey::keys_differ(), |_| {});
        }
    }
}
