//! Deserializes one document or list item by its `kind`, whatever the order of its fields.

use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor,
};
use serde_json::Value;

use super::dra::{self, ClaimStatus, SliceSpec};
use super::error::{ReadError, safe_cause};
use super::metadata::Metadata;
use super::node::{self, NodeSpec, NodeStatus};
use super::pod::{self, PodSpec};
use super::pod_status::PodStatus;
use crate::cluster::ClusterObject;
use crate::text::Text;

/// What [`Item`] tells a parser that it expects.
pub const EXPECTED: &str = "a Kubernetes object";
/// The error for a string in place of an item.
pub const PLAIN_TEXT: &str = "plain text where a Kubernetes object should be";

/// Receives each item, with the kind of the list that it is in.
pub type ItemSink<'a> = &'a mut dyn FnMut(Item, Option<&str>) -> Result<(), ReadError>;

/// One document, or one item of a list.
pub enum Item {
    /// What was kept: nothing for a kind that does not matter, and many objects for a list.
    Objects(Vec<ClusterObject>),
    /// The API's own lists name the kind once, not in each item.
    WithoutKind(Box<CommonFields>),
}

/// The fields that can be read before the kind is known.
#[derive(Default)]
pub struct CommonFields {
    api_version: Option<Text>,
    metadata: Metadata,
    /// `spec` and `status`, where they came before `kind`.
    deferred: Vec<(FieldName, Value)>,
    items: Option<Vec<Item>>,
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum FieldName {
    ApiVersion,
    Kind,
    Metadata,
    Spec,
    Status,
    Items,
    #[serde(other)]
    Other,
}

/// The `spec` and `status` of each kind that is kept.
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
    fn empty(kind: &str, api_version: Option<&str>) -> Body {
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

/// Deserializes `spec` or `status` into a body.
struct BodyField<'a> {
    body: &'a mut Body,
    name: FieldName,
}

impl<'de> DeserializeSeed<'de> for BodyField<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match (self.body, self.name) {
            (Body::Node(spec, _), FieldName::Spec) => *spec = or_default(deserializer)?,
            (Body::Node(_, status), FieldName::Status) => *status = or_default(deserializer)?,
            (Body::Pod(spec, _), FieldName::Spec) => *spec = or_default(deserializer)?,
            (Body::Pod(_, status), FieldName::Status) => *status = or_default(deserializer)?,
            (Body::Slice(spec), FieldName::Spec) => *spec = or_default(deserializer)?,
            (Body::Claim(status), FieldName::Status) => *status = or_default(deserializer)?,
            _ => _ = IgnoredAny::deserialize(deserializer)?,
        }
        Ok(())
    }
}

/// Reads null as the default.
fn or_default<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl CommonFields {
    /// `body` has whatever was read after the kind was known.
    fn into_objects(self, kind: &str, body: Option<Body>) -> Result<Vec<ClusterObject>, String> {
        if kind.ends_with("List")
            && let Some(items) = self.items
        {
            let mut objects = Vec::with_capacity(items.len());
            for item in items {
                let resolved = item.resolve(Some(kind))?;
                objects.extend(resolved.ok_or("an item of this list has no `kind`")?);
            }
            return Ok(objects);
        }
        // `apiVersion` may have come last, so the kind is checked once more.
        let mut body = match Body::empty(kind, self.api_version.as_deref()) {
            Body::Other => return Ok(Vec::new()),
            empty => body.unwrap_or(empty),
        };
        for (name, value) in self.deferred {
            let field = BodyField { body: &mut body, name };
            field.deserialize(value).map_err(|error| safe_cause(&error.to_string()))?;
        }
        if !self.metadata.is_named() {
            return Err(format!("the {kind} that ends here has no `metadata.name`"));
        }
        let object = match body {
            Body::Node(spec, status) => Some(node::node(self.metadata, spec, status)),
            Body::Pod(spec, status) => pod::pod(self.metadata, spec, status),
            Body::Namespace => Some(ClusterObject::Namespace(self.metadata.into_meta())),
            Body::Slice(spec) => Some(dra::slice(self.metadata, spec)),
            Body::Claim(status) => Some(dra::claim(self.metadata, status)),
            Body::Other => None,
        };
        Ok(object.into_iter().collect())
    }
}

impl Item {
    /// `None` if neither the item nor its list says what kind it is.
    fn resolve(self, list_kind: Option<&str>) -> Result<Option<Vec<ClusterObject>>, String> {
        let item_kind =
            list_kind.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        match (self, item_kind) {
            (Item::Objects(objects), _) => Ok(Some(objects)),
            (Item::WithoutKind(fields), Some(kind)) => fields.into_objects(kind, None).map(Some),
            (Item::WithoutKind(_), None) => Ok(None),
        }
    }

    pub fn into_objects(self, list_kind: Option<&str>) -> Result<Vec<ClusterObject>, ReadError> {
        // Truncated YAML is often still valid. But kubectl writes `kind: List` last, so a list
        // without a kind shows the cut.
        if let Item::WithoutKind(fields) = &self
            && fields.items.is_some()
            && fields.api_version.is_some()
        {
            return Err(ReadError::Truncated("its list lacks the closing `kind: List`".into()));
        }
        match self.resolve(list_kind) {
            Ok(Some(objects)) => Ok(objects),
            Ok(None) => Err(ReadError::NotKubernetes("it holds an object without a `kind`")),
            // The caller knows the position, and fills it in.
            Err(cause) => Err(ReadError::Malformed { line: 0, column: 0, cause }),
        }
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(EXPECTED)
    }

    /// An empty YAML document.
    fn visit_unit<E>(self) -> Result<Item, E> {
        Ok(Item::Objects(Vec::new()))
    }

    /// Refused without quoting it: it can be a whole file, secrets included.
    fn visit_str<E: Error>(self, _: &str) -> Result<Item, E> {
        Err(E::custom(PLAIN_TEXT))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Item, A::Error> {
        let mut fields = CommonFields::default();
        let mut kind_and_body: Option<(Text, Body)> = None;
        while let Some(name) = map.next_key()? {
            match name {
                FieldName::ApiVersion => fields.api_version = map.next_value()?,
                FieldName::Kind => {
                    kind_and_body = map.next_value::<Option<Text>>()?.map(|kind| {
                        let body = Body::empty(&kind, fields.api_version.as_deref());
                        (kind, body)
                    });
                }
                FieldName::Metadata => {
                    fields.metadata = map.next_value::<Option<_>>()?.unwrap_or_default()
                }
                FieldName::Spec | FieldName::Status => match &mut kind_and_body {
                    Some((_, body)) => map.next_value_seed(BodyField { body, name })?,
                    None => fields.deferred.push((name, map.next_value()?)),
                },
                FieldName::Items => {
                    fields.items = Some(map.next_value::<Option<_>>()?.unwrap_or_default())
                }
                FieldName::Other => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        let Some((kind, body)) = kind_and_body else {
            return Ok(Item::WithoutKind(Box::new(fields)));
        };
        fields.into_objects(&kind, Some(body)).map(Item::Objects).map_err(A::Error::custom)
    }
}
