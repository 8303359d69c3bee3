//! How every worker, table member and task is run: again after an error that may pass, and with a
//! panic as an error that does not.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tracing::{Level, Span};

use crate::model::{Backoff, ErrorClass, RunError};
use crate::observe::logs;

pub const PANICKED: &str = "a thread panicked. Please report this";

/// After an attempt that lasts this long, earlier errors are forgotten.
const HEALTHY_RUN: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(50);

/// The body of a thread, which logs in the caller's span.
pub fn supervised(
    work: impl FnOnce() -> Result<(), RunError> + Send,
) -> impl FnOnce() -> Result<(), RunError> + Send {
    let span = Span::current();
    move || {
        let outcome = span.in_scope(|| catch_unwind(AssertUnwindSafe(work)));
        outcome.unwrap_or_else(|_| Err(RunError::stop(PANICKED)))
    }
}

/// Repeats `attempt`, with back-off, while its error may pass. It is told how many have failed in
/// a row. Between attempts `goes_on` is given the cause, often, and may end it with `None`.
pub fn keep_running<T>(
    mut attempt: impl FnMut(u32) -> Result<T, RunError>,
    goes_on: impl Fn(&RunError) -> Result<bool, RunError>,
) -> Result<Option<T>, RunError> {
    const DELAYS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let cause = match attempt(failures) {
            Err(error) if error.class == ErrorClass::Retry => error,
            outcome => return outcome.map(Some),
        };
        failures = if started.elapsed() > HEALTHY_RUN { 1 } else { failures + 1 };
        let due = Instant::now() + DELAYS.delay_after(failures);
        logs::run_error(Level::WARN, "waiting: ", &cause);
        while Instant::now() < due {
            if !goes_on(&cause)? {
                return Ok(None);
            }
            std::thread::park_timeout(TICK);
        }
    }
}
