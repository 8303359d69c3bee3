//! How many permits a consumer has out.
//!
//! A permit stands for a message, but may bring a whole entry, so the window counts entries.

const MAX_WINDOW: i64 = 1000;
/// What an entry is taken to cost before one has come.
const FIRST_GUESS_BYTES: usize = 64 << 10;

#[derive(smart_default::SmartDefault)]
pub(super) struct Flow {
    /// Granted, less the messages that have come.
    permits: i64,
    #[default(1)]
    window: i64,
    #[default(FIRST_GUESS_BYTES)]
    entry_bytes: usize,
    has_delivered: bool,
}

impl Flow {
    pub fn arrived(&mut self, messages: u32, bytes: usize) {
        self.permits -= i64::from(messages);
        // A large entry counts at once, and is forgotten slowly.
        self.entry_bytes = bytes.max(self.entry_bytes - self.entry_bytes / 4);
        self.has_delivered = true;
    }

    /// The permits to grant, and the bytes that they may bring, which are about `share` at most.
    pub fn grant(&mut self, share: usize) -> Option<(u32, usize)> {
        if self.permits > self.window / 2 {
            return None;
        }
        let fitting = (share / self.entry_bytes.max(1)) as i64;
        let most = if self.has_delivered { (2 * self.window).min(MAX_WINDOW) } else { self.window };
        self.window = fitting.clamp(1, most);
        let permits = u32::try_from(self.window - self.permits).ok().filter(|it| *it > 0)?;
        self.permits = self.window;
        Some((permits, self.window as usize * self.entry_bytes))
    }

    /// For a partition that has a backlog. If nothing has come since the last call, the broker
    /// may have counted more messages than we could read.
    pub fn doubt(&mut self) {
        if !std::mem::take(&mut self.has_delivered) {
            (self.permits, self.window) = (0, 1);
        }
    }
}
