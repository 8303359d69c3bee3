//! Pulsar's frames and batches, as bytes. Nothing here touches a socket.

mod batch;
mod chunks;
mod compression;
mod entry;
pub mod frame;
mod members;
mod routing;
mod single;
mod unpack;

pub use batch::Batch;
pub use chunks::Chunks;
pub use compression::{Compression, Compressor};
pub use entry::{Entry, MessageId, Position, RawEntry, Stored, Unpacked};
pub use frame::SchemaVersion;
pub use members::Members;
pub use routing::{KeyHash, Routing};
pub use single::Single;
