//! Topic names.

use std::str::FromStr;

/// A topic in full: `persistent://tenant/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}://{tenant}/{namespace}/{name}", self.domain())]
pub struct TopicName {
    pub persistent: bool,
    pub tenant: String,
    pub namespace: String,
    pub name: String,
}

impl TopicName {
    /// The topic behind partition `index`. A topic of 0 partitions is not partitioned.
    pub fn partition(&self, index: u32, partitions: u32) -> Self {
        match partitions {
            0 => self.clone(),
            _ => Self { name: format!("{}-partition-{index}", self.name), ..self.clone() },
        }
    }

    /// The topics behind it: each partition, or itself.
    pub fn each_partition(&self, partitions: u32) -> Vec<Self> {
        (0..partitions.max(1)).map(|index| self.partition(index, partitions)).collect()
    }

    /// The reverse of [`Self::partition`]: the whole topic, and this one's number in it.
    pub fn split_partition(&self) -> (Self, Option<u32>) {
        let split = self.name.rsplit_once("-partition-");
        match split.and_then(|(name, index)| Some((name, index.parse().ok()?))) {
            Some((name, index)) => (Self { name: name.into(), ..self.clone() }, Some(index)),
            None => (self.clone(), None),
        }
    }

    /// As a message id has it: -1 for a topic without partitions.
    pub fn partition_number(&self) -> i32 {
        self.split_partition().1.map_or(-1, u32::cast_signed)
    }

    /// Whether it is `whole`, or one of its partitions.
    pub fn is_within(&self, whole: &Self) -> bool {
        self == whole || self.split_partition().0 == *whole
    }

    /// `tenant/namespace`
    pub fn full_namespace(&self) -> String {
        format!("{}/{}", self.tenant, self.namespace)
    }

    pub fn domain(&self) -> &'static str {
        if self.persistent { "persistent" } else { "non-persistent" }
    }
}

impl FromStr for TopicName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| {
            format!(
                "{text:?} is not a Pulsar topic: {why}. Write persistent://TENANT/NAMESPACE/TOPIC, \
                 TENANT/NAMESPACE/TOPIC or TOPIC"
            )
        };
        let (domain, path) = text.split_once("://").map_or((None, text), |(d, p)| (Some(d), p));
        let persistent = match domain {
            None | Some("persistent") => true,
            Some("non-persistent") => false,
            Some(_) => return Err(invalid("the part before :// is unknown")),
        };
        let (tenant, namespace, name) = match path.split('/').collect::<Vec<_>>()[..] {
            [name] if domain.is_none() => ("public", "default", name),
            [tenant, namespace, name] => (tenant, namespace, name),
            _ => return Err(invalid("it needs three parts")),
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
        if [tenant, namespace, name].iter().any(|part| matches!(part.trim(), "" | "." | "..")) {
            return Err(invalid("a part is empty"));
        }
        if !tenant.chars().chain(namespace.chars()).all(is_allowed) {
            return Err(invalid("tenants and namespaces take only letters, digits and -_=:."));
        }
        if name.contains(char::is_control) {
            return Err(invalid("it holds a control character"));
        }
        Ok(Self {
            persistent,
            tenant: tenant.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        let full = |text: &str| text.parse::<TopicName>().unwrap().to_string();
        assert_eq!(full("orders"), "persistent://public/default/orders");
        assert_eq!(full("a/b/c"), "persistent://a/b/c");
        assert_eq!(full("non-persistent://a/b/c"), "non-persistent://a/b/c");
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "a/b", "persistent://orders", "x://a/b/c", "a//c", "a b/c/d", "a/../c"] {
            assert!(text.parse::<TopicName>().is_err(), "{text}");
        }
    }
}
