//! Files and flags to one checked, typed [`Connector`]. Java's spellings end here.
//!
//! Text becomes a tree that remembers its lines (`yaml`), takes in flags and secrets (`layers`)
//! and `defaults`, is made to fit the types of `keys` (`conform`), and is given its meaning
//! (`build`).

mod build;
mod clash;
mod conform;
mod connector;
mod defaults;
mod files;
mod foreign;
mod keys;
mod layers;
mod load;
mod overlap;
mod problem;
#[cfg(test)]
mod published;
mod report;
mod shape;
#[cfg(test)]
mod tests;
mod tree;
mod units;
mod variables;
mod yaml;

pub use connector::*;
pub use files::may_show_path;
pub use layers::{FlagValue, Override};
pub use load::{Loaded, Loader};
pub use problem::{Place, Problem, Severity};
pub use units::parse_size;
