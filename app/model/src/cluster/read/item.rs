//! One document or list item, read by its `kind` whatever the order of its fields.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::ReadError;
use super::dra::{self, ClaimStatus, SliceSpec};
use super::metadata::Metadata;
use super::node::{self, NodeSpec, NodeStatus};
use super::pod::{self, PodSpec};
use super::pod_status::PodStatus;
use crate::cluster::ClusterObject;
use crate::text::Text;

pub enum Entry {
    /// What was kept: none for a kind that does not matter, many for a list.
    Objects(Vec<ClusterObject>),
    /// The API's own lists name the kind once, not in each item.
    WithoutKind(Box<Fields>),
}

#[derive(Default)]
pub struct Fields {
    api_version: Option<Text>,
    metadata: Metadata,
    /// `spec` and `status`, where they came before `kind`.
    early: Vec<(Field, Value)>,
    items: Option<Vec<Entry>>,
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Field {
    ApiVersion,
    Kind,
    Metadata,
    Spec,
    Status,
    Items,
    #[serde(other)]
    Other,
}

#[allow(clippy::large_enum_variant, reason = "only one exists at a time, and most are pods")]
enum Body {
    Node(NodeSpec, NodeStatus),
    Pod(PodSpec, PodStatus),
    Namespace,
    Slice(SliceSpec),
    Claim(ClaimStatus),
    Other,
}

impl Body {
    fn of(kind: &str, api_version: Option<&str>) -> Body {
        // Custom resources reuse these names: Longhorn has a Node, for one.
        let group = api_version.and_then(|version| version.split_once('/')).map(|(group, _)| group);
        match (kind, group) {
            ("Node", None) => Body::Node(NodeSpec::default(), NodeStatus::default()),
            ("Pod", None) => Body::Pod(PodSpec::default(), PodStatus::default()),
            ("Namespace", None) => Body::Namespace,
            ("ResourceSlice", None | Some("resource.k8s.io")) => Body::Slice(SliceSpec::default()),
            ("ResourceClaim", None | Some("resource.k8s.io")) => {
                Body::Claim(ClaimStatus::default())
            }
            _ => Body::Other,
        }
    }
}

/// Reads `spec` or `status` into its place in a body.
struct Section<'a>(&'a mut Body, Field);

impl<'de> serde::de::DeserializeSeed<'de> for Section<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        fn fill<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
            place: &mut T,
            from: D,
        ) -> Result<(), D::Error> {
            Option::deserialize(from).map(|value| *place = value.unwrap_or_default())
        }
        match (self.0, self.1) {
            (Body::Node(spec, _), Field::Spec) => fill(spec, from),
            (Body::Node(_, status), Field::Status) => fill(status, from),
            (Body::Pod(spec, _), Field::Spec) => fill(spec, from),
            (Body::Pod(_, status), Field::Status) => fill(status, from),
            (Body::Slice(spec), Field::Spec) => fill(spec, from),
            (Body::Claim(status), Field::Status) => fill(status, from),
            _ => IgnoredAny::deserialize(from).map(drop),
        }
    }
}

impl Fields {
    fn finish(self, kind: &str, body: Option<Body>) -> Result<Vec<ClusterObject>, String> {
        if let Some(items) = self.items.filter(|_| kind.ends_with("List")) {
            let mut objects = Vec::with_capacity(items.len());
            for item in items {
                objects
                    .extend(item.resolve(Some(kind))?.ok_or("an item of this list has no `kind`")?);
            }
            return Ok(objects);
        }
        // `apiVersion` may have come last, so the kind is judged once more.
        let mut body = match Body::of(kind, self.api_version.as_deref()) {
            Body::Other => return Ok(Vec::new()),
            empty => body.unwrap_or(empty),
        };
        for (field, value) in self.early {
            serde::de::DeserializeSeed::deserialize(Section(&mut body, field), value)
                .map_err(|error| error.to_string())?;
        }
        if !self.metadata.is_named() {
            return Err(format!("the {kind} that ends here has no `metadata.name`"));
        }
        let object = match body {
            Body::Node(spec, status) => Some(node::node(self.metadata, spec, status)),
            Body::Pod(spec, status) => pod::pod(self.metadata, spec, status),
            Body::Namespace => Some(ClusterObject::Namespace(self.metadata.keep())),
            Body::Slice(spec) => Some(dra::slice(self.metadata, spec)),
            Body::Claim(status) => Some(dra::claim(self.metadata, status)),
            Body::Other => None,
        };
        Ok(object.into_iter().collect())
    }
}

impl Entry {
    /// `None` if neither the entry nor its list says what it is.
    fn resolve(self, list_kind: Option<&str>) -> Result<Option<Vec<ClusterObject>>, String> {
        let item_kind =
            list_kind.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        match (self, item_kind) {
            (Entry::Objects(objects), _) => Ok(Some(objects)),
            (Entry::WithoutKind(fields), Some(kind)) => fields.finish(kind, None).map(Some),
            (Entry::WithoutKind(_), None) => Ok(None),
        }
    }

    pub fn into_objects(self, list_kind: Option<&str>) -> Result<Vec<ClusterObject>, ReadError> {
        // Cut YAML is often still valid. But kubectl writes `kind: List` last, so its absence shows the cut.
        if matches!(&self, Entry::WithoutKind(fields) if fields.items.is_some() && fields.api_version.is_some())
        {
            return Err(ReadError::Truncated("its list lacks the closing `kind: List`".into()));
        }
        // The caller knows the place, and fills it in.
        let objects = self.resolve(list_kind).map_err(|cause| ReadError::Malformed {
            line: 0,
            column: 0,
            cause,
        })?;
        objects.ok_or(ReadError::NotKubernetes("it holds an object without a `kind`"))
    }
}

/// What [`Entry`] expects, as parsers quote it when they meet something else.
pub const EXPECTED: &str = "a Kubernetes object";

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = Entry;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(EXPECTED)
    }

    /// An empty YAML document.
    fn visit_unit<E>(self) -> Result<Entry, E> {
        Ok(Entry::Objects(Vec::new()))
    }

    /// Refused without quoting it: it can be a whole file, secrets included.
    fn visit_str<E: Error>(self, _: &str) -> Result<Entry, E> {
        Err(E::custom(format_args!("plain text where {EXPECTED} should be")))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entry, A::Error> {
        let mut fields = Fields::default();
        let mut known: Option<(Text, Body)> = None;
        while let Some(field) = map.next_key()? {
            match (field, &mut known) {
                (Field::ApiVersion, _) => fields.api_version = map.next_value()?,
                (Field::Kind, _) => {
                    let kind = map.next_value::<Option<Text>>()?;
                    known = kind
                        .map(|kind| (kind.clone(), Body::of(&kind, fields.api_version.as_deref())));
                }
                (Field::Metadata, _) => {
                    fields.metadata = map.next_value::<Option<_>>()?.unwrap_or_default()
                }
                (Field::Spec | Field::Status, Some((_, body))) => {
                    map.next_value_seed(Section(body, field))?
                }
                (Field::Spec | Field::Status, None) => {
                    fields.early.push((field, map.next_value()?))
                }
                (Field::Items, _) => {
                    fields.items = Some(map.next_value::<Option<_>>()?.unwrap_or_default())
                }
                (Field::Other, _) => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        match known {
            Some((kind, body)) => {
                fields.finish(&kind, Some(body)).map(Entry::Objects).map_err(A::Error::custom)
            }
            None => Ok(Entry::WithoutKind(Box::new(fields))),
        }
    }
}
