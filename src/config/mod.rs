//! Files and flags to one checked, typed [`Connector`]. Java's spellings end here.

mod connector;

pub use connector::*;
