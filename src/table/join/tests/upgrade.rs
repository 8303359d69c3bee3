//! States as the first release left them, with keys and rows as they were spelled.

use super::{rig, row, settings};
use crate::convert::format::Format;
use crate::table::JoinKind;
use crate::table::join::stored::{JoinRow, StoredKey};
use crate::table::store::{RowId, StateKey, Store};
use crate::table::testing::{Input, Log, Rig, lines};

/// Each row is its table, key and value, and for a left row the text of its foreign key.
fn upgraded(kind: JoinKind, foreign_key: Option<&str>, rows: &[(usize, &str, &str, &str)]) -> Rig {
    let (mut store, mut log) = (Store::default(), Log::default());
    for (&(table, key, value, foreign), time_ms) in rows.iter().zip(1..) {
        let id = RowId::of(key.as_bytes());
        let reference = (!foreign.is_empty()).then(|| RowId::of(foreign.as_bytes()));
        reference.iter().for_each(|it| store.put(&StateKey::referrer(1, it, &id), |_| {}));
        let row = JoinRow {
            key: StoredKey { bytes: key.as_bytes(), shape: None },
            value: value.as_bytes(),
            shape: None,
            time_ms: Some(time_ms),
            headers: Vec::new(),
            references: (table == 0).then_some(reference).into_iter().collect(),
        };
        store.put(&StateKey::row(table, &id), |out| row.write(out));
    }
    log.append(&mut store);
    rig(settings(kind, &[foreign_key], Format::Json)).with_chaos(1).with_log(log)
}

#[test]
fn rows_that_could_not_meet_do_and_their_results_are_sent_again() {
    let rows = [
        (0, "a", r#"{"to":7}"#, "7"),
        (0, "b", r#"{"payload":{"to":7},"schema":null}"#, ""),
        (0, "c", "null", ""),
        (0, "d", r#"{"to":"Struct{id=7}"}"#, "Struct{id=7}"),
        (1, "Struct{id=7}", "1", ""),
        (1, r#"{"id":7}"#, "2", ""),
    ];
    let mut rig = upgraded(JoinKind::Left, Some("to"), &rows);
    let results = |right: &str| {
        [("a", "7"), ("b", "7"), ("d", r#""Struct{id=7}""#)]
            .map(|(key, to)| format!(r#"{key} {{"l":{{"to":{to}}},"r":{right}}}"#))
    };
    assert_eq!(lines(&rig.finish()), [&["c tombstone".into()][..], &results("2")].concat());
    assert_eq!(rig.lines(&Input::of(1, r#"{"id":7}"#, None)), results("null"));
}

#[test]
fn two_halves_of_a_full_join_become_one() {
    let mut rig =
        upgraded(JoinKind::Full, None, &[(0, "7", "1", ""), (1, "Struct{id=7}", "2", "")]);
    assert_eq!(lines(&rig.finish()), [r#"7 {"l":1,"r":2}"#, "Struct{id=7} tombstone"]);
}

#[test]
fn keys_that_met_as_they_are_spelled_stay_where_they_are() {
    let key = r#"{"id":7}"#;
    let mut rig = upgraded(JoinKind::Inner, None, &[(0, key, "1", ""), (1, key, "2", "")]);
    let before = rig.log.without_notes();
    assert_eq!(rig.finish(), []);
    assert_eq!(rig.log.without_notes(), before);
    assert_eq!(rig.lines(&row(1, key, 3)), [format!(r#"{key} {{"l":1,"r":3}}"#)]);
}
