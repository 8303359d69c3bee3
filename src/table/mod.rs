//! Rows, the `changelog` and `join` operators, and their store.

#[derive(Clone, Debug)]
pub enum TableSettings {}
