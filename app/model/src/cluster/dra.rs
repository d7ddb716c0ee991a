//! What is kept of ResourceSlices and ResourceClaims, whatever their driver.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use serde::{Deserialize, Serialize};

use super::{Labels, ObjectMeta, Resources};
use crate::accelerator::nvidia;
use crate::text::Text;

/// Format 1 kept no other driver's devices, and so did not name it.
fn driver_of_format_1() -> Text {
    nvidia::DRIVER.into()
}

/// A ResourceSlice.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredDevice")]
pub struct DraDevice {
    pub name: Text,
    /// Numbers, booleans and versions as text too.
    pub attributes: Labels,
    pub capacity: Resources,
}

/// Format 1 had three fields in place of the attributes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredDevice {
    name: Text,
    attributes: Labels,
    capacity: Resources,
    card: Option<Text>,
    product: Option<Text>,
    mig_profile: Option<Text>,
}

impl From<StoredDevice> for DraDevice {
    fn from(stored: StoredDevice) -> DraDevice {
        let mut attributes = stored.attributes;
        for (key, value) in [
            ("uuid", stored.card),
            ("productName", stored.product),
            ("profile", stored.mig_profile),
        ] {
            attributes.extend(value.map(|value| (key.into(), value)));
        }
        DraDevice { name: stored.name, attributes, capacity: stored.capacity }
    }
}

impl DraDevice {
    /// Unless it is empty.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(Text::as_str).filter(|value| !value.is_empty())
    }
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    pub meta: ObjectMeta,
    /// Its devices, if it is allocated.
    pub allocation: Option<Vec<AllocatedDevice>>,
    /// The UIDs of the pods that it is reserved for.
    pub pods: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedDevice {
    #[serde(default = "driver_of_format_1")]
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    /// Its part of a device that allows several allocations.
    pub consumed: Resources,
}
