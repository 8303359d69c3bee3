//! The steps of a move other than the copying: looking ahead, checking, moving consumers, going
//! back.
//!
//! Each returns a report, and leaves printing it to `cli`.

pub mod apply;
pub mod check;
mod convert;
pub mod cutover;
pub mod discover;
mod error;
mod evidence;
pub mod group;
mod kafka;
mod late;
pub mod letters;
mod mirrored;
pub mod offsets;
mod origin;
mod outages;
mod place;
pub mod preview;
pub mod readers;
pub mod restore;
mod sample;
mod servers;
pub mod sink;
mod state;
pub mod status;
pub mod verify;

pub use error::{Error, Result};
pub use late::Fate;
pub use origin::RecordId;
pub use outages::Outages;
pub use place::Place;
use place::parse_time;
pub use place::time_text;
