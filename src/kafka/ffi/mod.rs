//! The calls into librdkafka that `rdkafka` does not wrap, or wraps too slowly. All of the crate's
//! `unsafe` is here.
//!
//! `Handle::set_live`, [`Item::headers`] and [`Item::fetch_version`] rely on librdkafka's private
//! parts, so `Cargo.toml` pins its version.

mod admin;
mod handle;
mod item;
mod queue;

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use rdkafka::bindings as c;

use super::ErrorCode;
pub use handle::{Handle, flush_for, set_leader_epochs, set_oauth_token};
pub use item::{Item, ItemKind};
pub use queue::{Fetched, WakingQueue};

type Code = c::rd_kafka_resp_err_t;

fn check(code: Code) -> Result<(), ErrorCode> {
    if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(code.into()) }
}

/// A pointer from librdkafka, and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or the caller owns it and `free` releases it.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the promise made to `new`.
        unsafe { (self.1)(self.get()) }
    }
}

/// # Safety
/// `pointer` is null, or points to `length` values that live and stay unchanged for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// # Safety
/// `pointer` is a C string that lives for `'a`.
unsafe fn bytes<'a>(pointer: *const c_char) -> &'a [u8] {
    unsafe { CStr::from_ptr(pointer) }.to_bytes()
}

/// # Safety
/// `pointer` is null, or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    (!pointer.is_null()).then(|| String::from_utf8_lossy(unsafe { bytes(pointer) }).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn librdkafka_is_the_version_whose_private_parts_were_read() {
        let (_, version) = rdkafka::util::get_rdkafka_version();
        assert_eq!(
            version, "2.16.0",
            "check `PrivateMessage`, `PrivateOp` and `set_live` against it"
        );
    }
}
