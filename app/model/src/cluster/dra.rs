//! What is kept of the objects of Dynamic Resource Allocation (DRA), whatever their driver.
//!
//! These types are a stored format. A new field needs a default, and stored names must not change.

use serde::{Deserialize, Serialize};

use super::meta::{Labels, ObjectMeta, Resources};
use crate::accelerator::nvidia;
use crate::text::Text;

/// Format 1 kept only NVIDIA's devices, and so did not name the driver.
fn driver_of_format_1() -> Text {
    nvidia::DRIVER.into()
}

/// The devices that a driver publishes for one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub meta: ObjectMeta,
    #[serde(default = "driver_of_format_1")]
    pub driver: Text,
    /// Empty for devices that several nodes can reach.
    pub node: Text,
    pub pool: Text,
    pub generation: u64,
    pub devices: Vec<DraDevice>,
}

/// One device in a [`ResourceSlice`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredDevice")]
pub struct DraDevice {
    pub name: Text,
    /// Numbers, booleans and versions are kept as text too.
    pub attributes: Labels,
    pub capacity: Resources,
}

/// A device in either format. Format 1 had three fields in place of the attributes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredDevice {
    name: Text,
    attributes: Labels,
    capacity: Resources,
    #[serde(rename = "card")]
    gpu_uuid: Option<Text>,
    product: Option<Text>,
    mig_profile: Option<Text>,
}

impl From<StoredDevice> for DraDevice {
    fn from(stored: StoredDevice) -> DraDevice {
        let mut attributes = stored.attributes;
        let old_fields = [
            ("uuid", stored.gpu_uuid),
            ("productName", stored.product),
            ("profile", stored.mig_profile),
        ];
        for (key, value) in old_fields {
            if let Some(value) = value {
                attributes.insert(key.into(), value);
            }
        }
        DraDevice { name: stored.name, attributes, capacity: stored.capacity }
    }
}

impl DraDevice {
    /// An empty attribute counts as missing.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(Text::as_str).filter(|value| !value.is_empty())
    }
}

/// A request for devices, with those that were allocated to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    pub meta: ObjectMeta,
    /// `None` until it is allocated.
    pub allocation: Option<Vec<AllocatedDevice>>,
    /// The UIDs of the pods that it is reserved for.
    pub pods: Vec<Text>,
}

/// One device that was allocated to a [`ResourceClaim`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedDevice {
    #[serde(default = "driver_of_format_1")]
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    /// The claim's part of a device that allows several allocations.
    pub consumed: Resources,
}
