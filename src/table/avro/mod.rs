//! Avro rows, read in place.
//!
//! A general decoder builds a tree for each row, re-orders maps when it writes them, and refuses
//! schemas that registries accept. Tables only need to find, compare and swap fields.

mod print;
mod resolve;
mod schema;
#[cfg(test)]
mod tests;
mod value;

pub use print::Printer;
pub use resolve::overlay;
pub use schema::{AvroSchema, NodeId};
pub use value::{AvroValue, write_float};
