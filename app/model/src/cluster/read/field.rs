//! Single fields of Kubernetes objects.

use std::fmt;
use std::marker::PhantomData;

use compact_str::ToCompactString;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use crate::accelerator;
use crate::cluster::quantity::quantity_thousandths;
use crate::text::{Text, excerpt};
use crate::time::{Span, Timestamp};

/// Declares API structs. Any of their fields may be missing.
macro_rules! api {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        pub struct $name { $($(#[$meta])* pub $field: $type),* }
    )*};
}
pub(super) use api;

/// A list that may be null.
pub type List<T> = Option<Vec<T>>;

/// A string, or a number or boolean that someone left unquoted.
#[derive(Default)]
pub struct Scalar(pub Text);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        macro_rules! as_text {
            ($($method:ident: $type:ty),*) => {
                $(fn $method<E>(self, value: $type) -> Result<Scalar, E> { Ok(Scalar(value.to_compact_string())) })*
            };
        }
        impl Visitor<'_> for Any {
            type Value = Scalar;
            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a string")
            }
            fn visit_str<E>(self, value: &str) -> Result<Scalar, E> {
                Ok(Scalar(value.into()))
            }
            fn visit_unit<E>(self) -> Result<Scalar, E> {
                Ok(Scalar::default())
            }
            as_text!(visit_bool: bool, visit_u64: u64, visit_i64: i64, visit_f64: f64);
        }
        deserializer.deserialize_any(Any)
    }
}

/// An RFC 3339 time. `None` for the zero times that stand for "never".
#[derive(Clone, Copy, Default)]
pub struct Time(pub Option<Timestamp>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(text) = Option::<Text>::deserialize(deserializer)? else { return Ok(Time(None)) };
        let time: jiff::Timestamp = text.parse().map_err(|_| {
            D::Error::custom(format!("`{}` is not an RFC 3339 time", excerpt(&text)))
        })?;
        Ok(Time(Some(time.as_second().min(Span::ALWAYS.end)).filter(|&second| second > 0)))
    }
}

/// Decides which entries of a map are kept, and how their values read.
pub trait MapRule {
    type Value;
    fn keeps(key: &str) -> bool;
    fn convert(value: Text) -> Result<Self::Value, String>;
}

/// A map that may be null. Values that the rule does not keep are never copied out of the file.
pub struct Map<R: MapRule>(pub std::collections::BTreeMap<Text, R::Value>);

impl<R: MapRule> Default for Map<R> {
    fn default() -> Self {
        Map(Default::default())
    }
}

impl<'de, R: MapRule> Deserialize<'de> for Map<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<R>(PhantomData<R>);
        impl<'de, R: MapRule> Visitor<'de> for Entries<R> {
            type Value = Map<R>;
            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a map")
            }
            fn visit_unit<E>(self) -> Result<Map<R>, E> {
                Ok(Map::default())
            }
            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Map<R>, A::Error> {
                let mut kept = Map::default();
                while let Some(key) = entries.next_key::<Text>()? {
                    if R::keeps(&key) {
                        kept.0.insert(
                            key,
                            R::convert(entries.next_value::<Scalar>()?.0)
                                .map_err(A::Error::custom)?,
                        );
                    } else {
                        entries.next_value::<IgnoredAny>()?;
                    }
                }
                Ok(kept)
            }
        }
        deserializer.deserialize_any(Entries(PhantomData))
    }
}

pub struct AllLabels;

impl MapRule for AllLabels {
    type Value = Text;
    fn keeps(_: &str) -> bool {
        true
    }
    fn convert(value: Text) -> Result<Text, String> {
        Ok(value)
    }
}

pub struct AcceleratorAnnotations;

impl MapRule for AcceleratorAnnotations {
    type Value = Text;
    fn keeps(key: &str) -> bool {
        accelerator::annotation(key).is_some()
    }
    fn convert(value: Text) -> Result<Text, String> {
        Ok(value)
    }
}

pub struct Quantities;

impl MapRule for Quantities {
    type Value = u64;
    fn keeps(key: &str) -> bool {
        matches!(key, "cpu" | "memory") || accelerator::is_extended_resource(key)
    }
    fn convert(value: Text) -> Result<u64, String> {
        quantity_thousandths(&value).ok_or_else(|| {
            format!("`{}` is not a quantity such as 2, 500m or 16Gi", excerpt(&value))
        })
    }
}

/// All that a resize can change.
pub struct HostQuantities;

impl MapRule for HostQuantities {
    type Value = u64;
    fn keeps(key: &str) -> bool {
        matches!(key, "cpu" | "memory")
    }
    fn convert(value: Text) -> Result<u64, String> {
        Quantities::convert(value)
    }
}

/// A DRA driver names its devices' capacities as it likes.
pub struct AllQuantities;

impl MapRule for AllQuantities {
    type Value = u64;
    fn keeps(_: &str) -> bool {
        true
    }
    fn convert(value: Text) -> Result<u64, String> {
        Quantities::convert(value)
    }
}
