//! A table's state on the local disk, which is only a cache of its state topic.

mod checksums;
mod directory;
mod disk;
#[cfg(test)]
mod tests;

pub use directory::Directory;
pub use disk::FjallDisk;
