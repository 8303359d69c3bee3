//! Whether anything will keep a topic's messages.

use super::Findings;
use super::target::Target;
use crate::model::text::shell_word;
use crate::pulsar::Error;
use crate::pulsar::admin::{Policy, TopicFacts};
use crate::pulsar::keeping::{self, Keeping, SUBSCRIPTION};

pub async fn check(target: &Target<'_>, report: &mut Findings<'_>) -> Result<(), Error> {
    let Target { connector, settings, topic, partitions, .. } = target;
    if target.creation().is_some_and(|it| it.retention.is_some() || connector.keep_messages) {
        return Ok(());
    }
    let facts = match target.client.admin() {
        Some(admin) => admin.facts(topic, *partitions).await?,
        None => TopicFacts::default(),
    };
    let is_for_dead_letters = target.is_for_dead_letters;
    let need = Keeping::of(
        connector.keeping(settings),
        topic,
        is_for_dead_letters,
        &facts,
        partitions.is_none(),
    );
    let is_kept = settings.producer.initial_subscription.is_some() || facts.show_keeping();
    let retention = format!(
        "pulsar-admin topicPolicies set-retention --time 7d --size -1 {}",
        shell_word(topic)
    );
    let unknown = match need {
        Keeping::IfHeld => return Ok(()),
        Keeping::Never if is_kept => return Ok(()),
        Keeping::Never if facts.show_no_keeping() => {
            report.fail(
                format!(
                    "{topic} has neither subscription nor retention: Pulsar will delete its messages"
                ),
                format!("leave `keepMessages: false` out, or run {retention}"),
            );
            return Ok(());
        }
        Keeping::Never => true,
        _ => match (try_subscription(target, &facts).await?, need) {
            (Err(cause), Keeping::Required) => return Err(keeping::refusal(topic, cause)),
            (Err(cause), _) => {
                report.warn(
                    format!("{topic} refuses subscription {SUBSCRIPTION}: {cause}"),
                    "let the connector subscribe, or see that a subscription or a retention keeps \
                     its messages",
                );
                return Ok(());
            }
            (Ok(is_empty), _) => need == Keeping::IfEmpty && !is_empty,
        },
    };
    // Without the admin API, it has been said that no policy was checked.
    if unknown && target.client.admin().is_some() {
        report.warn(
            format!("{topic} shows no subscription, and its retention was not checked"),
            "run this check once with an administrator's login",
        );
    }
    Ok(())
}

/// Whether the topic's first partition is empty, or else why we could not subscribe.
async fn try_subscription(
    target: &Target<'_>,
    facts: &TopicFacts,
) -> Result<Result<bool, String>, Error> {
    if facts.has_our_subscription == Some(false)
        && target.policy_if_allowed(Policy::SubscriptionCreation).await == Some(false.into())
    {
        return Ok(Err("its namespace lets no consumer create a subscription".into()));
    }
    let first = target.topic.partition(0, target.partitions.unwrap_or(0));
    match keeping::is_empty(target.client, first).await {
        Ok(is_empty) => Ok(Ok(is_empty.unwrap_or(true))),
        // A limit on subscriptions turns our reader away, though ours may be among them.
        Err(error) if facts.has_our_subscription == Some(true) && !error.is_denial() => {
            Ok(Ok(false))
        }
        Err(error) if keeping::is_refusal(&error) => Ok(Err(error.to_string())),
        Err(error) => Err(error),
    }
}
