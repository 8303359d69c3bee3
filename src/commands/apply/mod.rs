//! Creates what connectors need in Pulsar, and says where what exists is different. It never
//! deletes, and never changes a partition count.

mod plan;

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use self::plan::Planned;
use super::Result;
use super::servers::Servers;
use crate::config::Connector;
use crate::model::Backoff;
use crate::observe::progress;
use crate::pulsar::Client;
use crate::pulsar::admin::{Admin, Difference};
use crate::runtime::creation::TOPICS_AT_ONCE;
use crate::security::{AccessError, redact};

/// How long Pulsar may go without finishing anything.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::Args)]
pub struct Request {
    /// Change the policies in which topics that exist differ from the files
    #[arg(long)]
    pub update: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct ApplyReport {
    pub ok: bool,
    pub dry_run: bool,
    pub resources: Vec<Resource>,
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Resource {
    pub kind: &'static str,
    pub name: String,
    pub outcome: Outcome,
    /// As they were found.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Created,
    Updated,
    Differs,
    Unchanged,
}

struct Job<'a> {
    request: Request,
    /// One for each connector.
    admins: Vec<&'a Admin>,
    progressed_at: Cell<Instant>,
}

pub fn apply(connectors: &[Connector], request: Request) -> Result<ApplyReport> {
    let (mut resources, mut errors) = (Vec::new(), Vec::new());
    let planned = plan::plan(connectors, &mut errors)?;
    let clients = Vec::from_iter(connectors.iter().map(|it| Client::new(&it.pulsar)));
    let admins = clients.iter().filter_map(Client::admin).collect();
    let job = Job { request, admins, progressed_at: Instant::now().into() };
    let done = Servers::runtime()?.block_on(job.run(&planned, &mut resources, &mut errors));
    errors.extend(done.err().map(|error| error.to_string()));
    let errors = Vec::from_iter(errors.iter().map(|it| redact(it).into_owned()).unique());
    Ok(ApplyReport { ok: errors.is_empty(), dry_run: request.dry_run, resources, errors })
}

impl Job<'_> {
    async fn run(
        &self,
        planned: &[Planned],
        resources: &mut Vec<Resource>,
        errors: &mut Vec<String>,
    ) -> Result<(), AccessError> {
        for Planned { connector, topic, wanted } in planned {
            if let Err(why) = wanted.check_name(topic)
                && self.admins[*connector].has_marker(topic).await?.is_none()
            {
                errors.push(why);
            }
        }
        if !errors.is_empty() {
            errors.push("nothing was created".into());
            return Ok(());
        }
        for first in planned.iter().unique_by(|it| (it.connector, it.topic.full_namespace())) {
            self.namespace(first, resources).await?;
        }
        let bar = progress::bar("applying", Some(planned.len() as u64));
        let mut done = stream::iter(planned).map(|it| self.insist(it)).buffered(TOPICS_AT_ONCE);
        while let Some(outcome) = done.next().await {
            bar.inc(1);
            match outcome {
                Ok(resource) => resources.push(resource),
                Err(AccessError::Refused(why)) => errors.push(why),
                Err(outage) => return Err(outage),
            }
        }
        Ok(())
    }

    async fn namespace(
        &self,
        of: &Planned,
        resources: &mut Vec<Resource>,
    ) -> Result<(), AccessError> {
        let (admin, tenant, namespace) =
            (self.admins[of.connector], &of.topic.tenant, of.topic.full_namespace());
        let mut note = |kind, name: &str| {
            if resources.iter().all(|it| it.name != name) {
                let (name, outcome, differences) = (name.into(), Outcome::Created, Vec::new());
                resources.push(Resource { kind, name, outcome, differences });
            }
        };
        if admin.has_namespace(&namespace).await? {
            return Ok(());
        }
        if !admin.has_tenant(tenant).await? {
            if !self.request.dry_run {
                admin.create_tenant(tenant).await?;
            }
            note("tenant", tenant);
        }
        if !self.request.dry_run {
            admin.create_namespace(&namespace).await?;
        }
        note("namespace", &namespace);
        Ok(())
    }

    async fn insist(&self, planned: &Planned) -> Result<Resource, AccessError> {
        let mut backoff = Backoff::default();
        loop {
            match self.topic(planned).await {
                Err(AccessError::Unreachable(_))
                    if self.progressed_at.get().elapsed() < STALL_TIMEOUT =>
                {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                outcome => {
                    let (outcome, differences) = outcome?;
                    self.progressed_at.set(Instant::now());
                    let name = planned.topic.to_string();
                    return Ok(Resource { kind: "topic", name, outcome, differences });
                }
            }
        }
    }

    async fn topic(&self, planned: &Planned) -> Result<(Outcome, Vec<Difference>), AccessError> {
        let (admin, Planned { topic, wanted, .. }) = (self.admins[planned.connector], planned);
        let is_new = match self.request.dry_run {
            true => {
                admin.partitions(topic).await?.is_none()
                    || topic.persistent && admin.has_marker(topic).await? == Some(true)
            }
            false => admin.ensure_topic(topic, wanted).await?,
        };
        if is_new {
            return Ok((Outcome::Created, Vec::new()));
        }
        let mut differences = Vec::new();
        for policy in wanted.policies.iter().filter(|_| topic.persistent) {
            let found = admin.policy(topic, policy.policy()).await?.unwrap_or_default();
            let Some(difference) = policy.difference(&found) else { continue };
            if self.request.update && !self.request.dry_run {
                admin.give(topic, &policy.over(&found)).await?;
            }
            differences.push(difference);
        }
        let is_updated = self.request.update && !differences.is_empty();
        let found = admin.partitions(topic).await?.unwrap_or(0);
        if found != wanted.partitions {
            let (found, wanted) = (found.to_string(), wanted.partitions.to_string());
            differences.push(Difference { policy: "partitions", found, wanted });
        }
        let outcome = match differences[..] {
            _ if is_updated => Outcome::Updated,
            [] => Outcome::Unchanged,
            _ => Outcome::Differs,
        };
        Ok((outcome, differences))
    }
}
