//! The file that copies what was discovered: the defaults, and an override for each kind of topic.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Discovery, Topic, yaml};
use crate::config::{Connector, CopySettings, Draft, overlaid};
use crate::convert::format::Format;
use crate::model::TopicName;

const HEADING: &str = "\
# Drafted by `kafka2pulsar discover`, from samples of each partition. Read it before you use it.
# Next: kafka2pulsar apply FILE, then check FILE --connect, then run FILE.
";

/// What some topics need that the file's top level does not give them, and why.
#[derive(Default, PartialEq)]
struct OverrideEntry {
    keys: Value,
    comments: Vec<String>,
}

pub fn compose(Draft { mut document, connector }: Draft, discovery: &Discovery) -> String {
    let mut text = HEADING.to_owned();
    for (owner, topics) in
        discovery.left_out.iter().into_group_map_by(|it| it.owner).iter().sorted_by_key(|it| it.0)
    {
        let names = topics.iter().map(|it| &it.topic).join(", ");
        text += &yaml::comment(&format!("Left out, as internal to {owner}: {names}"), 0);
    }
    if discovery.left_out.iter().any(|it| connector.source.topics.includes(&it.topic)) {
        text += &yaml::comment("To copy one of those, take it out of excludeTopics.", 0);
    }
    exclude(&mut document, &connector, discovery);
    let given = document.shift_remove("overrides");
    text += &yaml::keys(&document, 0);

    let targets = discovery.topics.iter().filter_map(|it| connector.target_of(&it.topic).ok());
    let mut taken = BTreeSet::from_iter(targets);
    let mut entries = Vec::<(OverrideEntry, Vec<&str>)>::new();
    let given = Vec::from_iter(given.iter().filter_map(Value::as_array).flatten());
    for topic in &discovery.topics {
        let (mut entry, settings) = (OverrideEntry::default(), connector.settings_of(&topic.topic));
        entry.choose_formats(topic, settings);
        entry.choose_policies(topic, settings, discovery.pulsar_size_limit);
        entry.choose_names(topic, &connector, &mut taken);
        let own = connector.overrides.iter().position(|(topics, _)| topics.includes(&topic.topic));
        if let Some(own) = own.filter(|_| entry != OverrideEntry::default()) {
            entry.take_in(given[own], &topic.topic, &connector);
        }
        match entries.iter_mut().find(|(other, _)| *other == entry) {
            Some((_, topics)) => topics.push(&topic.topic),
            None if entry == OverrideEntry::default() => {}
            None => entries.push((entry, vec![&topic.topic])),
        }
    }
    if !given.is_empty() || !entries.is_empty() {
        text += "overrides:\n";
    }
    for (OverrideEntry { keys, comments }, topics) in &entries {
        text.extend(comments.iter().map(|comment| yaml::comment(comment, 2)));
        let mut entry = Map::from_iter([("topics".into(), json!(topics))]);
        entry.extend(keys.as_object().cloned().unwrap_or_default());
        text += &yaml::item(&entry, 2);
    }
    // The given ones come last, for the topics that are left to them.
    let has_entry = |topic: &String| entries.iter().any(|(_, topics)| topics.contains(&&**topic));
    for (keys, (topics, _)) in
        given.iter().filter_map(|it| it.as_object()).zip(&connector.overrides)
    {
        let (mut keys, left) =
            (keys.clone(), Vec::from_iter(topics.names().iter().filter(|it| !has_entry(it))));
        if !topics.names().is_empty() {
            keys.insert("topics".into(), json!(left));
        }
        if topics.names().is_empty() || !left.is_empty() {
            text += &yaml::item(&keys, 2);
        }
    }
    text
}

fn exclude(document: &mut Map<String, Value>, connector: &Connector, discovery: &Discovery) {
    let matched =
        discovery.left_out.iter().filter(|it| connector.source.topics.includes(&it.topic));
    // Of what a name may hold, only the dot means more in a pattern.
    let added = Vec::from_iter(matched.map(|it| Value::from(it.topic.replace('.', r"\."))));
    if added.is_empty() {
        return;
    }
    let excluded = &mut document["configs"]["excludeTopics"];
    let given = match excluded.take() {
        Value::Array(patterns) => patterns,
        Value::String(list) => list.split(',').map(|it| it.trim().into()).collect(),
        _ => Vec::new(),
    };
    *excluded = [given, added].concat().into();
}

impl OverrideEntry {
    /// Only one entry applies to a topic, so this must also say all that the `given` one does.
    fn take_in(&mut self, given: &Value, topic: &str, connector: &Connector) {
        self.keys = overlaid(&self.keys, given);
        // `{1}` would mean the file's pattern here, and not the given entry's.
        let names = [
            ("/topicName", connector.target_of(topic).ok()),
            ("/errors/deadLetterTopic", connector.dead_letter_topic_of(topic).ok().flatten()),
        ];
        for (path, name) in names {
            let template = self
                .keys
                .pointer_mut(path)
                .filter(|it| it.as_str().is_some_and(|it| it.contains("{1}")));
            if let Some((template, name)) = template.zip(name) {
                *template = name.to_string().into();
            }
        }
    }

    fn choose_formats(&mut self, topic: &Topic, file: &CopySettings) {
        if topic.key != file.formats.key.name() {
            self.keys["configs"]["keyDeserializationClass"] = topic.key.into();
        }
        if topic.value != file.formats.value.name() || !topic.notes.is_empty() {
            self.keys["configs"]["valueDeserializationClass"] = topic.value.into();
        }
        self.comments.extend(topic.notes.iter().map(|note| format!("Copied as they are: {note}.")));
    }

    fn choose_policies(&mut self, topic: &Topic, file: &CopySettings, size_limit: usize) {
        let policies = topic.policies.as_ref();
        let in_kafka = policies.and_then(|it| it.max_message_bytes).unwrap_or(0);
        if in_kafka.max(topic.largest_record) > size_limit && !file.producer.chunking {
            self.keys["producerConfig"]["chunkingEnabled"] = true.into();
            self.say("Kafka takes larger records than Pulsar does, so those go in chunks.");
        }
        if !topic.record_types.is_empty() {
            self.say(&format!("Several record types: {}.", topic.record_types.join(", ")));
        }
        let evolves =
            |name| [Format::Avro, Format::Protobuf, Format::Glue].map(Format::name).contains(&name);
        let has_schemas = evolves(topic.key) || evolves(topic.value);
        let Some(creation) = &file.create_topic else {
            if !topic.record_types.is_empty() {
                self.say("Give the target the schema compatibility ALWAYS_COMPATIBLE.");
            }
            return;
        };
        let is_chosen = creation.schema_compatibility.is_some() && topic.record_types.is_empty();
        if has_schemas && !is_chosen {
            self.keys["createTopic"]["schemaCompatibility"] = "ALWAYS_COMPATIBLE".into();
            self.say("The registry rules which schemas may follow, so Pulsar is to take them all.");
        }
        let in_kafka = policies.is_some_and(|it| it.compacted);
        if topic.has_empty_value && creation.compaction.is_some_and(|it| it.or(in_kafka)) {
            self.keys["createTopic"]["compaction"] = false.into();
            self.say("Some values are empty, and Pulsar's compaction would delete their keys.");
        }
    }

    /// `taken` are the targets of all topics.
    fn choose_names(
        &mut self,
        topic: &Topic,
        connector: &Connector,
        taken: &mut BTreeSet<TopicName>,
    ) {
        let mut free = |mut topic: TopicName| {
            topic.name = topic.name.replace("-partition-", "_partition_");
            while !taken.insert(topic.clone()) {
                topic.name.push('_');
            }
            topic
        };
        let Ok(target) = connector.target_of(&topic.topic) else { return };
        if target.name.contains("-partition-") {
            self.keys["topicName"] = free(target).to_string().into();
            self.say("Pulsar keeps `-partition-` for the names of partitions.");
        }
        // Without `{topic}`, topics are meant to share their dead letters.
        if let Some(template) = connector.settings_of(&topic.topic).dead_letter_topic()
            && let (true, Ok(letters)) =
                (template.text.contains("{topic}"), template.expand(&topic.topic))
            && let other = free(letters.clone())
            && other != letters
        {
            self.keys["errors"]["deadLetterTopic"] = other.to_string().into();
            self.say("Its dead letters cannot have their usual topic.");
        }
    }

    fn say(&mut self, comment: &str) {
        self.comments.push(comment.into());
    }
}
