//! Buffers that are reused from record to record.

/// One huge record must not cost its size for the rest of the run.
const KEPT_BYTES: usize = 256 * 1024;

pub trait Reuse {
    /// Empties the buffer, and frees it if it has grown large.
    fn reset(&mut self);
}

impl<T> Reuse for Vec<T> {
    #[inline]
    fn reset(&mut self) {
        if self.capacity() * size_of::<T>() > KEPT_BYTES {
            *self = Self::new();
        }
        self.clear();
    }
}

impl Reuse for String {
    #[inline]
    fn reset(&mut self) {
        if self.capacity() > KEPT_BYTES {
            *self = Self::new();
        }
        self.clear();
    }
}
