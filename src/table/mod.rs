//! Rows, the `changelog` and `join` operators, and their store.

mod check;
mod settings;

pub use check::Mistake;
pub use settings::*;
