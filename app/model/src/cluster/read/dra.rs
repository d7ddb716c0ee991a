//! The API's shape of ResourceSlices and ResourceClaims, and what is kept of them.

use std::collections::BTreeMap;

use super::field::{AllQuantities, List, Map, Scalar, api};
use super::metadata::Metadata;
use crate::cluster::{
    AllocatedDevice, ClusterObject, DraDevice, ResourceClaim, ResourceSlice, quantity_thousandths,
};
use crate::text::Text;

api! {
    struct SliceSpec { driver: Text, node_name: Scalar, pool: Pool, devices: List<ListedDevice> }
    struct Pool { name: Text, generation: u64 }
    struct ListedDevice {
        name: Text,
        attributes: Option<BTreeMap<Text, Attribute>>,
        capacity: Option<BTreeMap<Text, DeviceCapacity>>,
        // v1beta1 nests the two fields above in here.
        basic: Option<Box<ListedDevice>>,
    }
    struct Attribute { string: Option<Scalar>, int: Option<Scalar>, bool: Option<Scalar>, version: Option<Scalar> }
    struct DeviceCapacity { value: Scalar }

    struct ClaimStatus { allocation: Option<Allocation>, reserved_for: List<Consumer> }
    struct Allocation { devices: AllocatedDevices }
    struct AllocatedDevices { results: List<AllocationResult> }
    struct AllocationResult { driver: Text, pool: Text, device: Text, admin_access: Option<bool>, consumed_capacity: Map<AllQuantities> }
    struct Consumer { uid: Text }
}

fn device(mut listed: ListedDevice) -> DraDevice {
    let name = std::mem::take(&mut listed.name);
    let described = listed.basic.take().map_or(listed, |basic| *basic);
    let attribute = |(key, value): (Text, Attribute)| {
        Some((key, value.string.or(value.int).or(value.bool).or(value.version)?.0))
    };
    let capacity =
        |(key, amount): (Text, DeviceCapacity)| Some((key, quantity_thousandths(&amount.value.0)?));
    DraDevice {
        name,
        attributes: described.attributes.into_iter().flatten().filter_map(attribute).collect(),
        capacity: described.capacity.into_iter().flatten().filter_map(capacity).collect(),
    }
}

pub fn slice(metadata: Metadata, spec: SliceSpec) -> ClusterObject {
    ClusterObject::Slice(ResourceSlice {
        meta: metadata.keep_identity(),
        driver: spec.driver,
        node: spec.node_name.0,
        pool: spec.pool.name,
        generation: spec.pool.generation,
        devices: spec.devices.into_iter().flatten().map(device).collect(),
    })
}

fn allocated(allocation: Allocation) -> Vec<AllocatedDevice> {
    let results = allocation.devices.results.into_iter().flatten();
    // Admin access watches a device without taking it from anyone.
    results
        .filter(|result| result.admin_access != Some(true))
        .map(|result| AllocatedDevice {
            driver: result.driver,
            pool: result.pool,
            device: result.device,
            consumed: result.consumed_capacity.0,
        })
        .collect()
}

pub fn claim(metadata: Metadata, status: ClaimStatus) -> ClusterObject {
    ClusterObject::Claim(ResourceClaim {
        meta: metadata.keep_identity(),
        allocation: status.allocation.map(allocated),
        pods: status.reserved_for.into_iter().flatten().map(|consumer| consumer.uid).collect(),
    })
}
