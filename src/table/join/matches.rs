//! Notices a table that no left row ever meets, which is far more often a slip than the truth.

use tracing::warn;

use super::LEFT;
use super::stored::JoinRow;
use crate::table::codec::Encode;
use crate::table::note;
use crate::table::settings::JoinTable;
use crate::table::store::{StateKey, Store, StoreError};

/// How many keys may come, once both sides have had one, before it is worth a warning.
const KEYS_BEFORE_WARNING: u32 = 1000;
const SHOWN_CHARS: usize = 60;

pub struct Matches {
    /// A bit for each table that has met a left row, in any run.
    met: u64,
    saved: u64,
    left_topic: String,
    /// For each table but the left, until it has met one or been warned of.
    watches: Vec<Option<Watch>>,
}

struct Watch {
    table: JoinTable,
    /// The pattern of a key on the left side, and of one on this side.
    patterns: [Option<String>; 2],
    keys_since: u32,
    has_warned_of_field: bool,
}

impl Matches {
    pub fn open(tables: &[JoinTable], store: &Store) -> Result<Self, StoreError> {
        let met =
            store.get(&place())?.map(|entry| entry.reader().number()).transpose()?.unwrap_or(0);
        let watch = |(index, table): (usize, &JoinTable)| {
            (index != LEFT && met & (1 << index) == 0).then(|| Watch {
                table: table.clone(),
                patterns: [None, None],
                keys_since: 0,
                has_warned_of_field: false,
            })
        };
        let watches = tables.iter().enumerate().map(watch).collect();
        Ok(Self { met, saved: met, left_topic: tables[LEFT].topic.clone(), watches })
    }

    /// A key by which the left table, or else `table` itself, would meet the other.
    pub fn note_key(&mut self, table: usize, is_left: bool, key: &[u8]) {
        let Some(watch) = &mut self.watches[table] else { return };
        watch.patterns[usize::from(!is_left)].get_or_insert_with(|| pattern(key));
        watch.keys_since += u32::from(watch.patterns.iter().all(Option::is_some));
    }

    pub fn note_missing_field(&mut self, table: usize) {
        let Some(watch) = self.watches[table].as_mut() else { return };
        if watch.patterns[0].is_none() && !std::mem::replace(&mut watch.has_warned_of_field, true) {
            let field = watch.table.foreign_key.as_deref().unwrap_or_default();
            warn!(
                "no row of {} so far has the field {field:?}, the `foreignKey` for {}. Check its \
                 spelling, and `envelope`",
                self.left_topic, watch.table.topic
            );
        }
    }

    /// The rows that take part in one result, or would.
    pub fn note_rows(&mut self, rows: &[Option<JoinRow>]) {
        for table in (1..rows.len()).filter(|&at| rows[LEFT].is_some() && rows[at].is_some()) {
            self.met |= 1 << table;
            self.watches[table] = None;
        }
    }

    /// To be called once a change has had its chance to meet.
    pub fn settle(&mut self, store: &mut Store) {
        if std::mem::replace(&mut self.saved, self.met) != self.met {
            store.put(&place(), |out| out.put_number(self.met));
        }
        self.warn_of(|watch| match &watch.patterns {
            [Some(left), Some(other)] => {
                let is_number = |pattern: &String| pattern.chars().all(|c| c == '9');
                is_number(left) != is_number(other) || watch.keys_since >= KEYS_BEFORE_WARNING
            }
            _ => false,
        });
    }

    fn warn_of(&mut self, is_due: impl Fn(&Watch) -> bool) {
        for watch in self.watches.iter_mut().filter_map(|it| it.take_if(|watch| is_due(watch))) {
            let [left, other] = watch.patterns.map(|it| it.unwrap_or("none seen".into()));
            let by = watch.table.foreign_key.map_or("key".into(), |name| format!("field {name:?}"));
            warn!(
                "no row of {} has met a row of {} so far. With 9 for a digit and x for a letter, \
                 the {by} of the first is like `{left}`, and the key of the second like `{other}`. \
                 Check `keyDeserializationClass`, `envelope` and `foreignKey`",
                self.left_topic, watch.table.topic
            );
        }
    }
}

/// A short run, or a preview, ends before any count is reached.
impl Drop for Matches {
    fn drop(&mut self) {
        self.warn_of(|watch| watch.patterns[0].is_some());
    }
}

fn place() -> StateKey {
    StateKey::note(note::MET, &[])
}

/// How a key is spelled, without what it says: logs hold no data of rows.
fn pattern(key: &[u8]) -> String {
    let hide = |c: char| match c {
        '0'..='9' => '9',
        _ if c.is_ascii_punctuation() || c == ' ' => c,
        _ if c.is_alphabetic() => 'x',
        _ => '?',
    };
    String::from_utf8_lossy(key).chars().take(SHOWN_CHARS).map(hide).collect()
}
