//! What the two operators have in common: a change goes in, and rows come out.

use std::sync::Arc;

use super::codec::Malformed;
use super::store::{Store, StoreError};
use crate::model::{BadRecord, Header, Properties, Schema};

/// A key or value as its format gives it, with no registry prefix.
#[derive(Clone, Copy, Debug)]
pub struct Datum<'a> {
    pub bytes: &'a [u8],
    /// Operators read it only for Avro, and need not give it back for any other format.
    pub schema: Option<&'a Arc<Schema>>,
}

/// One record of a table.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    /// 0 is the left table, or the changelog's only one.
    pub table: usize,
    pub key: Option<Datum<'a>>,
    /// The bytes that outputs carry as their key, where those are not the decoded ones.
    pub raw_key: Option<&'a [u8]>,
    pub value: Option<Datum<'a>>,
    pub headers: &'a [Header<'a>],
    pub time_ms: Option<u64>,
    /// Where the record came from. Its outputs carry this.
    pub origin: &'a Properties,
}

#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// A primary key's text, or else a Kafka key in the left table's format.
    pub key: Option<Datum<'a>>,
    /// `None` is a tombstone.
    pub value: Option<Datum<'a>>,
    pub kind: Option<RowKind>,
    pub headers: &'a [Header<'a>],
    pub time_ms: Option<u64>,
    pub origin: &'a Properties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl RowKind {
    pub const ALL: [Self; 4] = [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    Done,
    /// The row was older than the stored one, and changed nothing.
    Stale,
    /// The event was about no row, such as a heartbeat.
    NoRow,
}

#[derive(Debug, derive_more::From)]
pub enum TableError {
    /// Nothing was emitted, and no row has changed.
    #[from]
    Bad(BadRecord),
    #[from(StoreError, Malformed)]
    Store(StoreError),
}

pub type TableResult<T> = Result<T, TableError>;
pub type Emit<'a> = &'a mut dyn FnMut(Output);

/// An operator caches parts of its store, so the two are made and dropped together.
pub trait Operator {
    /// Must not be called while `is_busy`.
    fn apply(&mut self, change: &Change, store: &mut Store, emit: Emit) -> TableResult<Applied>;

    /// Whether outputs would name the type of a table if it were known.
    fn lacks_schema(&self, _table: usize) -> bool {
        false
    }

    /// Offers the schema that the values of a table are going to have.
    fn expect_schema(&mut self, _table: usize, _schema: &Arc<Schema>, _store: &mut Store) {}

    /// Whether the last change has outputs still to come. The store knows that too, so the work
    /// may be committed, or taken over, between any two calls.
    fn is_busy(&self) -> bool {
        false
    }

    /// Emits a bounded number of the outputs still to come.
    fn resume(&mut self, _store: &mut Store, _emit: Emit) -> Result<(), StoreError> {
        Ok(())
    }
}
