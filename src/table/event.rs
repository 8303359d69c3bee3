//! A record's value as what it does to a row, whatever wraps it.

use std::rc::Rc;

use tracing::warn;

use super::connect::{self, Type, Types};
use super::debezium;
use super::operator::Datum;
use super::placeholder::Placeholder;
use super::row::Row;
use super::settings::{DecimalFormat, Envelope, RowSettings};
use super::shape::Shapes;
use super::value::Value;
use crate::convert::format::Format;
use crate::model::BadRecord;

pub enum Action<'a> {
    /// A null value, however it is spelled. Under Debezium it repeats the delete before it.
    Tombstone,
    /// A row with no envelope, or Debezium's insert or snapshot.
    Create {
        after: Row<'a>,
    },
    Update {
        before: Option<Row<'a>>,
        after: Row<'a>,
    },
    Delete {
        before: Option<Row<'a>>,
    },
    /// An event of Debezium's that is about no row.
    NoRow,
}

/// What a record tells beside its rows.
#[derive(Default)]
pub struct Context<'a> {
    /// When the database made the change.
    pub time_ms: Option<u64>,
    /// Debezium's whole event.
    pub envelope: Option<Row<'a>>,
    /// From Connect's wrapper: the type of the envelope, or with none of the row.
    pub payload_type: Option<Rc<Type>>,
}

impl Context<'_> {
    pub fn row_type(&self) -> Option<&Type> {
        let payload = self.payload_type.as_deref()?;
        if self.envelope.is_some() { payload.field("after") } else { Some(payload) }
    }
}

pub struct EventReader {
    pub placeholder: Placeholder,
    decimals: DecimalFormat,
    types: Types,
    has_warned_of_decimals: bool,
}

impl EventReader {
    pub fn new(settings: &RowSettings) -> Self {
        Self {
            placeholder: Placeholder::new(&settings.placeholder),
            decimals: settings.decimals,
            types: Types::default(),
            has_warned_of_decimals: false,
        }
    }

    pub fn read<'a>(
        &mut self,
        value: Option<Datum<'a>>,
        format: Format,
        envelope: Envelope,
        shapes: &mut Shapes,
    ) -> Result<(Action<'a>, Context<'a>), BadRecord> {
        let mut context = Context::default();
        let Some(value) = value else { return Ok((Action::Tombstone, context)) };
        let mut row = Row::read(value, format, shapes)?;
        if row.shape.is_none()
            && let Some((schema, payload)) = unwrap(value.bytes, envelope)
        {
            context.payload_type = Some(self.types.of(schema));
            row = Row::json(payload);
        }
        if row.value()?.is_null() {
            return Ok((Action::Tombstone, context));
        }
        if envelope == Envelope::None {
            return Ok((Action::Create { after: row }, context));
        }
        let (mut action, time_ms) = debezium::read(&row, shapes)?;
        if let Action::Update { before: Some(before), after } = action {
            let after = self.placeholder.fill_from_before(after, &before)?;
            action = Action::Update { before: Some(before), after };
        }
        Ok((action, Context { time_ms, envelope: Some(row), ..context }))
    }

    /// A row that has lost Connect's wrapper has lost the scale of its decimals with it.
    pub fn with_decimals<'a>(
        &mut self,
        row: Row<'a>,
        context: &Context,
    ) -> Result<Row<'a>, BadRecord> {
        let is_settled = self.decimals == DecimalFormat::Base64 && self.has_warned_of_decimals;
        let Some(of) = context.row_type().filter(|of| !is_settled && of.has_decimals()) else {
            return Ok(row);
        };
        let mut numeric = Vec::with_capacity(row.bytes.len());
        let written = of.write_with_numbers(&row.bytes, "payload", &mut numeric);
        if self.decimals == DecimalFormat::Numeric {
            return written.map(|()| Row::json(numeric));
        }
        // The converter may write numbers itself, and then nothing is lost.
        let text = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'"').count();
        if text(&numeric) != text(&row.bytes) {
            self.has_warned_of_decimals = true;
            warn!(
                "decimals such as the field {:?} go out in base64, without the `schema` that holds \
                 their scale. Set `decimal.format: numeric` to write them as numbers",
                of.decimal_field().unwrap_or("payload")
            );
        }
        Ok(row)
    }
}

/// The schema and payload of Connect's wrapper. No Debezium event has a member of either name, so
/// there the two names are enough.
pub fn unwrap(document: &[u8], envelope: Envelope) -> Option<(&[u8], &[u8])> {
    let Value::Json(text) = Value::json(document) else { return None };
    connect::unwrap(text).or_else(|| {
        let member = |name| super::json::member(text, name);
        (envelope == Envelope::Debezium).then(|| Some((member("schema")?, member("payload")?)))?
    })
}
