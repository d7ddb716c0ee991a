//! Converts ResourceSlices and ResourceClaims from the API's shape.

use std::collections::BTreeMap;

use super::field::{AllQuantities, List, Map, Scalar, api_structs};
use super::metadata::Metadata;
use crate::cluster::{
    AllocatedDevice, ClusterObject, DraDevice, Labels, ResourceClaim, ResourceSlice, Resources,
    quantity_thousandths,
};
use crate::text::Text;

api_structs! {
    struct SliceSpec {
        driver: Text,
        node_name: Scalar,
        pool: ResourcePool,
        devices: List<ListedDevice>,
    }
    struct ResourcePool { name: Text, generation: u64 }
    struct ListedDevice {
        name: Text,
        attributes: Option<BTreeMap<Text, DeviceAttribute>>,
        capacity: Option<BTreeMap<Text, DeviceCapacity>>,
        // v1beta1 nests the two fields above in here.
        basic: Option<Box<ListedDevice>>,
    }
    struct DeviceAttribute {
        string: Option<Scalar>,
        int: Option<Scalar>,
        bool: Option<Scalar>,
        version: Option<Scalar>,
    }
    struct DeviceCapacity { value: Scalar }

    struct ClaimStatus { allocation: Option<AllocationResult>, reserved_for: List<ClaimConsumer> }
    struct AllocationResult { devices: DeviceAllocationResult }
    struct DeviceAllocationResult { results: List<DeviceRequestResult> }
    struct DeviceRequestResult {
        driver: Text,
        pool: Text,
        device: Text,
        admin_access: Option<bool>,
        consumed_capacity: Map<AllQuantities>,
    }
    struct ClaimConsumer { uid: Text }
}

pub fn slice(metadata: Metadata, spec: SliceSpec) -> ClusterObject {
    ClusterObject::Slice(ResourceSlice {
        meta: metadata.into_meta_without_labels(),
        driver: spec.driver,
        node: spec.node_name.0,
        pool: spec.pool.name,
        generation: spec.pool.generation,
        devices: spec.devices.into_iter().flatten().map(device).collect(),
    })
}

fn device(mut listed: ListedDevice) -> DraDevice {
    let name = std::mem::take(&mut listed.name);
    let details = listed.basic.take().map_or(listed, |basic| *basic);
    let mut attributes = Labels::new();
    for (key, value) in details.attributes.into_iter().flatten() {
        if let Some(Scalar(text)) = value.string.or(value.int).or(value.bool).or(value.version) {
            attributes.insert(key, text);
        }
    }
    let mut capacity = Resources::new();
    for (key, amount) in details.capacity.into_iter().flatten() {
        if let Some(thousandths) = quantity_thousandths(&amount.value.0) {
            capacity.insert(key, thousandths);
        }
    }
    DraDevice { name, attributes, capacity }
}

pub fn claim(metadata: Metadata, status: ClaimStatus) -> ClusterObject {
    ClusterObject::Claim(ResourceClaim {
        meta: metadata.into_meta_without_labels(),
        allocation: status.allocation.map(allocated_devices),
        pods: status.reserved_for.into_iter().flatten().map(|consumer| consumer.uid).collect(),
    })
}

fn allocated_devices(allocation: AllocationResult) -> Vec<AllocatedDevice> {
    let results = allocation.devices.results.into_iter().flatten();
    // Admin access monitors a device without taking it from anyone.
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
