//! Lenient serde types for single fields of Kubernetes objects, which may be null or unquoted.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use compact_str::ToCompactString;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use crate::accelerator;
use crate::cluster::quantity::quantity_thousandths;
use crate::text::{Text, excerpt};
use crate::time::{Span, Timestamp};

/// Declares structs that mirror the Kubernetes API's. Any of their fields may be missing.
macro_rules! api_structs {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        pub struct $name { $($(#[$meta])* pub $field: $type),* }
    )*};
}
pub(super) use api_structs;

/// A list that may be null.
pub type List<T> = Option<Vec<T>>;

/// A string, or a number or boolean that someone left unquoted. Null is the empty string.
#[derive(Default)]
pub struct Scalar(pub Text);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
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

    fn visit_bool<E>(self, value: bool) -> Result<Scalar, E> {
        Ok(Scalar(value.to_compact_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Scalar, E> {
        Ok(Scalar(value.to_compact_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar(value.to_compact_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Scalar, E> {
        Ok(Scalar(value.to_compact_string()))
    }
}

/// An RFC 3339 time. `None` for null, and for the zero times that stand for "never".
#[derive(Clone, Copy, Default)]
pub struct Time(pub Option<Timestamp>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(text) = Option::<Text>::deserialize(deserializer)? else {
            return Ok(Time(None));
        };
        let Ok(parsed) = text.parse::<jiff::Timestamp>() else {
            return Err(D::Error::custom(format!("`{}` is not an RFC 3339 time", excerpt(&text))));
        };
        let time = parsed.as_second().min(Span::ALWAYS.end);
        Ok(Time((time > 0).then_some(time)))
    }
}

/// Decides which entries of a [`Map`] are kept, and how their values are read.
pub trait MapRule {
    type Value;
    fn keeps(key: &str) -> bool;
    fn convert(value: Text) -> Result<Self::Value, String>;
}

/// A map that may be null. Values that the rule does not keep are never copied out of the file.
pub struct Map<R: MapRule>(pub BTreeMap<Text, R::Value>);

impl<R: MapRule> Default for Map<R> {
    fn default() -> Self {
        Map(BTreeMap::new())
    }
}

impl<'de, R: MapRule> Deserialize<'de> for Map<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MapVisitor(PhantomData))
    }
}

struct MapVisitor<R>(PhantomData<R>);

impl<'de, R: MapRule> Visitor<'de> for MapVisitor<R> {
    type Value = Map<R>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_unit<E>(self) -> Result<Map<R>, E> {
        Ok(Map::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Map<R>, A::Error> {
        let mut kept = BTreeMap::new();
        while let Some(key) = entries.next_key::<Text>()? {
            if R::keeps(&key) {
                let Scalar(value) = entries.next_value()?;
                kept.insert(key, R::convert(value).map_err(A::Error::custom)?);
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Map(kept))
    }
}

/// Keeps every entry, as text.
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

/// Keeps only the annotations that are about accelerators. Others can contain secrets.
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

/// Keeps the quantities of CPU, memory and extended resources.
pub struct Quantities;

impl MapRule for Quantities {
    type Value = u64;

    fn keeps(key: &str) -> bool {
        HostQuantities::keeps(key) || accelerator::is_extended_resource(key)
    }

    fn convert(value: Text) -> Result<u64, String> {
        quantity_thousandths(&value).ok_or_else(|| {
            format!("`{}` is not a quantity such as 2, 500m or 16Gi", excerpt(&value))
        })
    }
}

/// Keeps CPU and memory, which are all that a resize can change.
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

/// Keeps every quantity, since a DRA driver names its devices' capacities as it likes.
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
