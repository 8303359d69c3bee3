//! GSSAPI. librdkafka would run `kinit` through a shell, and hide why it failed, so we run it.

use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::ClientConfig;

use super::login::{JAAS, MECHANISM};
use super::{Properties, get};
use crate::model::text::printable;
use crate::security::{AccessError, Finding, Jaas};

pub const PROPERTIES: [&str; 5] = [SERVICE, PRINCIPAL, KEYTAB, KINIT, RELOGIN];
const SERVICE: &str = "sasl.kerberos.service.name";
const PRINCIPAL: &str = "sasl.kerberos.principal";
const KEYTAB: &str = "sasl.kerberos.keytab";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
const RELOGIN: &str = "sasl.kerberos.min.time.before.relogin";
/// What Kerberos says while no KDC answers.
pub const KDC_IS_DOWN: &str = "Cannot contact any KDC";

/// Whose ticket the process holds, and since when. Its clients share one cache of tickets.
static HELD: Mutex<Option<(String, SystemTime)>> = Mutex::new(None);

#[derive(Clone, Debug)]
pub struct Kerberos {
    /// For librdkafka.
    properties: Vec<(&'static str, String)>,
    /// Without one, somebody else keeps the cache filled.
    keytab: Option<Keytab>,
}

#[derive(Clone, Debug)]
struct Keytab {
    path: String,
    principal: String,
    kinit: String,
    interval: Duration,
}

impl Kerberos {
    pub fn from_java(jaas: Option<&Jaas>, properties: &Properties) -> Result<Self, Finding> {
        if !cfg!(feature = "kerberos") {
            let message = "Kerberos (GSSAPI) is not in this build. Use the image, or build with \
                           --features kerberos";
            return Err(Finding::error(MECHANISM, message));
        }
        if jaas.is_some_and(|it| it.option("ticketCache").is_some()) {
            return Err(Finding::error(
                JAAS,
                "ticketCache is not read. Name the cache in KRB5CCNAME",
            ));
        }
        let find = |name: &str| {
            let options = [(SERVICE, "serviceName"), (PRINCIPAL, "principal"), (KEYTAB, "keyTab")];
            let option = options.iter().find(|it| it.0 == name).and_then(|it| jaas?.option(it.1));
            option.or(get(properties, name)).map(String::from)
        };
        let given = PROPERTIES.into_iter().filter_map(|name| Some((name, find(name)?)));
        let (mut passed_on, kinit) = (Vec::from_iter(given), find(KINIT).unwrap_or("kinit".into()));
        // To Java it is a program, and to librdkafka a whole command.
        if kinit.contains(' ') {
            return Ok(Self { properties: passed_on, keytab: None });
        }
        passed_on.push((RELOGIN, "0".into()));
        let interval = find(RELOGIN).map_or(Ok(60_000), |it| it.parse::<u32>());
        let interval = interval.map_err(|_| Finding::error(RELOGIN, "must be milliseconds"))?;
        let interval = Duration::from_millis(interval.max(1000).into());
        let keytab = match (find(KEYTAB), find(PRINCIPAL)) {
            (Some(path), Some(principal)) => Some(Keytab { path, principal, kinit, interval }),
            (Some(_), None) => return Err(Finding::error(JAAS, "a keyTab needs a principal")),
            (None, _) => None,
        };
        Ok(Self { properties: passed_on, keytab })
    }

    pub fn configure(&self, config: &mut ClientConfig) {
        config.extend(self.properties.iter().map(|(name, it)| ((*name).into(), it.clone())));
    }

    pub fn has_keytab(&self) -> bool {
        self.keytab.is_some()
    }

    /// Gets a ticket unless the last is recent, and tells until when to rely on it.
    pub fn renew(&self) -> Result<SystemTime, AccessError> {
        let Some(keytab) = &self.keytab else { return Ok(SystemTime::now()) };
        let (mut held, principal) = (HELD.lock(), &keytab.principal);
        let since = match &*held {
            Some((other, _)) if other != principal => {
                return Err(AccessError::Refused(format!(
                    "this process has logged in to Kerberos as {other}, and cannot also be \
                     {principal}. Start a process for each, with a KRB5CCNAME of its own"
                )));
            }
            Some((_, since)) if *since + keytab.interval > SystemTime::now() => *since,
            _ => keytab.kinit().map(|()| held.insert((principal.clone(), SystemTime::now())).1)?,
        };
        Ok(since + 2 * keytab.interval)
    }
}

impl Keytab {
    fn kinit(&self) -> Result<(), AccessError> {
        let Self { path, principal, kinit, .. } = self;
        let mut command = Command::new(kinit);
        let done = command
            .args(["-k", "-t", path, "--", principal])
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .output();
        let done = done.map_err(|error| {
            AccessError::Refused(format!("cannot run {kinit}: {error}. Install Kerberos's client"))
        })?;
        let said = String::from_utf8_lossy(&done.stderr);
        let failure = format!("Kerberos gives {principal} no ticket: {}", printable(said.trim()));
        match done.status.success() {
            true => Ok(()),
            false if said.contains(KDC_IS_DOWN) => Err(AccessError::Unreachable(failure)),
            false => Err(AccessError::Refused(format!("{failure}. Check {path} and krb5.conf"))),
        }
    }
}
