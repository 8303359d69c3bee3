//! Servers that have been given up on, so that 200 connectors do not each wait for the same one.

use parking_lot::Mutex;

use super::{Error, Result};
use crate::config::Connector;

#[derive(Default)]
pub struct Outages<'a> {
    /// A connector that gave up, and why.
    known: Mutex<Vec<(&'a Connector, String)>>,
}

impl<'a> Outages<'a> {
    /// Does `job`, unless a connector with the same servers found one of them away.
    pub fn unless_known<T>(
        &self,
        connector: &'a Connector,
        job: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let servers =
            |it: &'a Connector| (it.source.client.bootstrap_servers(), &it.pulsar.service);
        if let Some((_, cause)) =
            self.known.lock().iter().find(|(it, _)| servers(it) == servers(connector))
        {
            return Err(Error::Unreachable(cause.clone()));
        }
        job().inspect_err(|error| {
            if let Error::Unreachable(cause) = error {
                self.known.lock().push((connector, cause.clone()));
            }
        })
    }
}
