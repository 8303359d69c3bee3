//! When `--until-caught-up` gives up, which workers and tables each see for themselves.

use std::time::Duration;

/// How long either may go unserved.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn gave_up(cause: &str) -> String {
    format!("gave up after {} s: {cause}", TIMEOUT.as_secs())
}
