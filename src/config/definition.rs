//! A source or a sink, for what starts and stops them alike.

use std::sync::Arc;

use super::{Connector, SinkConnector};
use crate::model::RateLimit;

#[derive(Clone, Debug)]
pub enum Definition {
    Source(Arc<Connector>),
    Sink(Arc<SinkConnector>),
}

/// The same expression of either.
macro_rules! of_either {
    ($definition:expr, $it:ident => $value:expr) => {
        match $definition {
            Definition::Source($it) => $value,
            Definition::Sink($it) => $value,
        }
    };
}

impl Definition {
    pub fn id(&self) -> [&str; 3] {
        of_either!(self, it => it.id())
    }

    pub fn name(&self) -> &str {
        of_either!(self, it => &it.name)
    }

    pub fn parallelism(&self) -> usize {
        of_either!(self, it => it.parallelism)
    }

    pub fn is_paused(&self) -> bool {
        of_either!(self, it => it.is_paused)
    }

    pub fn rate_limit(&self) -> Option<RateLimit> {
        of_either!(self, it => it.rate_limit)
    }

    pub fn digest(&self) -> u128 {
        of_either!(self, it => it.digest)
    }

    pub fn source(&self) -> Option<&Arc<Connector>> {
        if let Self::Source(connector) = self { Some(connector) } else { None }
    }

    /// See [`Connector::has_route_of`].
    pub fn has_route_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Source(ours), Self::Source(theirs)) => ours.has_route_of(theirs),
            (Self::Sink(ours), Self::Sink(theirs)) => ours.route_text() == theirs.route_text(),
            _ => false,
        }
    }
}
