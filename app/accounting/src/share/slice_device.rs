//! A device in a DRA ResourceSlice, and what its attributes say about it.

use slicebook_model::accelerator;
use slicebook_model::cluster::DraDevice;
use slicebook_model::text::Text;

use crate::price::list;

const PRODUCT_ATTRIBUTES: [&str; 5] =
    ["productName", "model", "accelerator", "tpuGen", "deviceType"];

/// A device in one of a node's ResourceSlices.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SliceDevice<'a> {
    pub driver: &'a Text,
    pub pool: &'a Text,
    pub device: &'a DraDevice,
}

impl<'a> SliceDevice<'a> {
    pub(super) fn product(&self) -> Option<&'a str> {
        // A passthrough device has the PCI database's name, which is not the driver's.
        if !self.is_passthrough()
            && let Some(name) = PRODUCT_ATTRIBUTES.iter().find_map(|key| self.device.attribute(key))
        {
            return Some(name);
        }
        let (model, _) = list::instance_type(self.device.attribute("instanceType")?)?.gpus?;
        Some(model.name)
    }

    pub(super) fn is_passthrough(&self) -> bool {
        self.device.name.starts_with("gpu-vfio-")
    }

    pub(super) fn is_virtual_function(&self) -> bool {
        self.device.attribute("type") == Some("vf") || self.device.attribute("isVF") == Some("true")
    }

    /// Neuron's driver can hand out all of a node's chips as one device.
    pub(super) fn is_whole_node(&self) -> bool {
        self.device.attribute("resourceType") == Some("neuron_node")
    }

    /// The UUIDs and PCI addresses of its physical GPU.
    pub(super) fn gpu_ids(&self) -> Vec<&'a str> {
        let Some(rule) = accelerator::driver(self.driver).rule() else { return Vec::new() };
        rule.gpu_id_attributes.iter().filter_map(|key| self.device.attribute(key)).collect()
    }

    /// A GPU's virtual functions name no parent, but they are on its PCI bus.
    pub(super) fn pci_bus(&self) -> Option<&'a str> {
        let (bus, _) = self.gpu_ids().into_iter().find_map(|address| address.rsplit_once(':'))?;
        Some(bus)
    }
}
