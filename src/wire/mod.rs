//! Pulsar's frames and batches, as bytes. Nothing here touches a socket.

mod batch;
mod compression;
pub mod frame;
mod routing;
mod single;

pub use batch::Batch;
pub use compression::{Compression, Compressor, decompress};
pub use frame::SchemaVersion;
pub use routing::{KeyHash, Routing};
pub use single::Single;
