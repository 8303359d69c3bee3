//! Reading messages back from a topic.
