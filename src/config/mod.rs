//! Files and flags to one checked, typed [`Connector`]. Java's spellings end here.
//!
//! Text becomes a tree that remembers its lines (`yaml`), takes in flags and secrets (`layers`)
//! and `defaults`, is made to fit the types of `keys` (`conform`), and is given its meaning
//! (`build`), once for the file and once with each of its `overrides` laid over it.

mod build;
mod clash;
mod conform;
mod connector;
mod copy_settings;
mod defaults;
mod definition;
mod draft;
mod files;
mod foreign;
mod keys;
mod layers;
mod load;
mod overlap;
mod overrides;
mod problem;
#[cfg(test)]
mod published;
mod report;
mod shape;
mod sink;
#[cfg(test)]
mod tests;
mod tree;
mod units;
mod variables;
mod yaml;

pub use connector::*;
pub use copy_settings::*;
pub use definition::Definition;
pub use draft::Draft;
pub use files::may_show_path;
pub use layers::{Flag, FlagValue};
pub use load::{Loaded, Loader};
pub use overrides::overlaid;
pub use problem::{Place, Problem, Severity};
pub use sink::*;
pub use units::parse_size;
