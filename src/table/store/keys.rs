//! Where each kind of entry lies in the store, and so in the state topic.

use smallvec::SmallVec;

const ROW: u8 = b'r';
const INDEX: u8 = b'i';
/// Sorts last, so that a file of ascending rows overlaps no earlier file but the newest.
const META: u8 = b'z';
const DIGEST_FOLLOWS: u8 = u8::MAX;
const LONGEST_KEY: usize = 2 + 2 * 255;

/// A row's key text in a form that is short and ends itself: its length and bytes, or its SHA-256.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowId(SmallVec<[u8; 40]>);

impl RowId {
    pub fn of(text: &[u8]) -> Self {
        let mut id = SmallVec::new();
        match u8::try_from(text.len()) {
            Ok(length) if length != DIGEST_FOLLOWS => {
                id.push(length);
                id.extend_from_slice(text);
            }
            _ => {
                id.push(DIGEST_FOLLOWS);
                id.extend_from_slice(&openssl::sha::sha256(text));
            }
        }
        Self(id)
    }

    pub fn from_stored(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    pub fn as_stored(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Debug, derive_more::Deref)]
#[deref(forward)]
pub struct StateKey(SmallVec<[u8; 64]>);

impl StateKey {
    fn of(parts: &[&[u8]]) -> Self {
        let mut key = SmallVec::new();
        parts.iter().for_each(|part| key.extend_from_slice(part));
        Self(key)
    }

    pub fn row(table: usize, id: &RowId) -> Self {
        Self::of(&[&[ROW, table as u8], &id.0])
    }

    /// What the keys of all rows start with.
    pub fn rows() -> Self {
        Self::of(&[&[ROW]])
    }

    /// The table and the stored id of the row that lies under `key`, if one does.
    pub fn row_in(key: &[u8]) -> Option<(usize, &[u8])> {
        let [ROW, table, id @ ..] = key else { return None };
        Some(((*table).into(), id))
    }

    /// What the index keys of all left rows that refer to `foreign` in `table` start with.
    pub fn referrers(table: usize, foreign: &RowId) -> Self {
        Self::of(&[&[INDEX, table as u8], &foreign.0])
    }

    pub fn referrer(table: usize, foreign: &RowId, left: &RowId) -> Self {
        Self::of(&[&[INDEX, table as u8], &foreign.0, &left.0])
    }

    pub fn schema(id: u64) -> Self {
        Self::of(&[&[META, b's'], &id.to_be_bytes()])
    }

    /// The schema of the table's newest row.
    pub fn latest_schema(table: usize) -> Self {
        Self::of(&[&[META, b'l', table as u8]])
    }

    /// A change whose referrers have not all been updated yet.
    pub fn fan_out() -> Self {
        Self::of(&[&[META, b'f']])
    }

    /// Present once a row has come under a Kafka key that was not its primary key.
    pub fn keys_differ() -> Self {
        Self::of(&[&[META, b'k']])
    }

    /// Something that an operator keeps beside its rows, under a `kind` of its own choice.
    pub fn note(kind: u8, id: &[u8]) -> Self {
        Self::of(&[&[META, b'o', kind], id])
    }

    /// How far the inputs have been read.
    pub fn checkpoint() -> Self {
        Self::of(&[&[META, b'c']])
    }

    /// The bad records in a row that each input ends with.
    pub fn streaks() -> Self {
        Self::of(&[&[META, b's']])
    }

    /// How far into the log the disk goes. It is never logged.
    pub fn place() -> Self {
        Self::of(&[&[META, b'p']])
    }
}

pub(super) fn is_index(key: &[u8]) -> bool {
    key.first() == Some(&INDEX)
}

pub(super) fn is_known(key: &[u8]) -> bool {
    matches!(key, [ROW | INDEX | META, _, ..]) && key.len() <= LONGEST_KEY
}
