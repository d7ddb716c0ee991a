//! The share of a node's GPUs that one pod gets.

use std::collections::BTreeMap;

use slicebook_model::accelerator::{ResourceRule, nvidia};
use slicebook_model::text::Text;
use slicebook_model::units::{Share, steps_to_decimal};

use super::supply::DeviceOffer;

/// A pod's allocation of devices of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuGrant {
    pub share: Share,
    pub profile: Option<Text>,
    /// Why the share is that much, for people to check.
    pub explanation: String,
}

/// The resources that a pod requests and that count on its node.
pub(super) type RequestedResources<'a> = BTreeMap<&'a Text, ResourceRule>;

impl GpuGrant {
    /// So many thousandths of a device, since some clouds let a pod request a part of one.
    pub(super) fn of_devices(resource: &str, thousandths: u64, offer: DeviceOffer) -> GpuGrant {
        let devices = steps_to_decimal(thousandths, 1000);
        let name = nvidia::short_name(resource);
        let each = if thousandths == 1000 { "which is" } else { "each" };
        GpuGrant {
            share: offer.unit_share().scale(thousandths, 1000),
            explanation: format!("{devices} × {name}, {each} {}", offer.explanation),
            profile: offer.profile,
        }
    }
}
