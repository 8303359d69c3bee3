//! Avro values, read in place and within limits.
//!
//! A general decoder builds a tree for each row, re-orders maps when it writes them, and refuses
//! schemas that registries accept. Tables and `preview` only find, show and swap fields.

mod print;
mod resolve;
mod schema;
#[cfg(test)]
mod tests;
mod value;
mod walker;

pub use print::Printer;
pub use resolve::overlay;
pub use schema::{AvroSchema, NodeId};
pub use value::{AvroValue, write_float};
