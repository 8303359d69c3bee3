//! Full names of Avro types.

/// The full name that `name` has within `namespace`.
pub fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

/// A full name's namespace and short name.
pub fn split(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}

/// Registries take `my-db.2024` as a namespace or a Protobuf package, and Pulsar does not: it
/// becomes `my_db._2024`.
pub fn mend_namespace(namespace: &str) -> String {
    let mend_part = |part: &str| {
        let lead = if part.starts_with(char::is_numeric) { "_" } else { "" };
        lead.to_owned() + &part.replace(|c: char| !c.is_alphanumeric(), "_")
    };
    namespace.split('.').map(mend_part).collect::<Vec<_>>().join(".")
}
