//! The registry's ids that an output would inherit from the record that caused it.

use super::operator::{Emit, Output};
use crate::convert::format::Side;
use crate::convert::message::property;
use crate::model::{Header, Properties};

/// Emits `output` without the ids of `sides`, whose bytes the record's schemas do not describe.
pub fn emit_without(sides: &[Side], output: Output, emit: Emit) {
    let is_id = |name: &[u8]| {
        sides.iter().any(|&side| {
            let property = match side {
                Side::Key => property::KEY_SCHEMA_ID,
                Side::Value => property::VALUE_SCHEMA_ID,
            };
            name == property.as_bytes() || name == side.id_header().as_bytes()
        })
    };
    let (mut origin, mut headers) = (None, None);
    if !sides.is_empty() && output.origin.iter_bytes().any(|(name, _)| is_id(name)) {
        origin.insert(Properties::default()).extend(output.origin, |name| !is_id(name));
    }
    if output.headers.iter().any(|header| is_id(header.name)) {
        let others = output.headers.iter().filter(|header| !is_id(header.name));
        headers = Some(others.copied().collect::<Vec<Header>>());
    }
    emit(Output {
        origin: origin.as_ref().unwrap_or(output.origin),
        headers: headers.as_deref().unwrap_or(output.headers),
        ..output
    });
}
