//! Why a broker refuses a subscription. Its codes each have several causes, which only the text
//! tells apart.

use crate::pulsar::{Error, ServerError};

fn is_not_allowed(error: &Error, because: &str) -> bool {
    error.code() == Some(ServerError::NotAllowedError) && error.says(because)
}

/// The role that a subscription's name must begin with, under the auth mode `Prefix`.
pub(super) fn required_prefix(error: &Error) -> Option<&str> {
    let Error::Server { message, .. } = error else { return None };
    let (_, example) = message.split_once("prefixed by the authentication role, like ")?;
    Some(example.split_once("-xxxx")?.0)
}

pub(super) fn is_subscription_limit(error: &Error) -> bool {
    is_not_allowed(error, "maximum number of subscriptions")
}

/// Whether the name belongs to a subscription of the other kind: durable, or a reader's.
pub(super) fn is_name_taken(error: &Error) -> bool {
    is_not_allowed(error, "same name already exists")
}
