//! Files that registries resolve with no reference. The compiler knows `google/protobuf/*` itself.

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!($path))),*] };
}

pub(super) const FILES: &[(&str, &str)] = files![
    "additionalTypes/decimal.proto",
    "confluent/meta.proto",
    "confluent/type/decimal.proto",
    "confluent/type/variant.proto",
    "google/type/calendar_period.proto",
    "google/type/color.proto",
    "google/type/date.proto",
    "google/type/datetime.proto",
    "google/type/dayofweek.proto",
    "google/type/decimal.proto",
    "google/type/expr.proto",
    "google/type/fraction.proto",
    "google/type/interval.proto",
    "google/type/latlng.proto",
    "google/type/localized_text.proto",
    "google/type/money.proto",
    "google/type/month.proto",
    "google/type/phone_number.proto",
    "google/type/postal_address.proto",
    "google/type/quaternion.proto",
    "google/type/timeofday.proto",
];

pub(super) fn source(path: &str) -> Option<&'static str> {
    // Confluent's Python client has also used this path.
    if path == "confluent/types/decimal.proto" {
        return Some(r#"syntax = "proto3"; import public "confluent/type/decimal.proto";"#);
    }
    FILES.iter().find(|(known, _)| *known == path).map(|(_, source)| *source)
}
