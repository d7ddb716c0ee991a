//! The kinds of rule in the accelerator table. The header of `data/accelerators.csv` explains
//! each unit and meaning.

use crate::text::named_enum;

named_enum! {
    /// What one unit of an extended resource is.
    ResourceUnit {
        Plugin = "plugin",
        Device = "device",
        Amount = "amount",
        Slot = "slot",
        Memory = "memory",
        MemoryPercent = "memory-percent",
        Cores = "cores",
    }
}

named_enum! {
    /// What an annotation says: which GPUs a node has, which a pod was given, or what fraction of
    /// one a pod asks for.
    AnnotationMeaning { Register = "register", Allocation = "allocation", Fraction = "fraction" }
}

named_enum! {
    /// What a node label says about the node's GPUs.
    LabelMeaning {
        Present = "present",
        Vendor = "vendor",
        CloudCount = "cloud-count",
        Count = "count",
        GpuList = "card-list",
        Model = "model",
        CloudModel = "cloud-model",
        Memory = "memory",
        Partition = "partition",
    }
}

/// How an extended resource allocates accelerators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceRule {
    /// `None` for a scheme that serves any vendor.
    pub vendor: Option<&'static str>,
    /// The sharing scheme, as pages name it. Empty for a plain device plugin.
    pub scheme: &'static str,
    pub unit: ResourceUnit,
    /// Set only where it is the same on every node.
    pub units_per_gpu: Option<u64>,
}

/// How a DRA driver describes its accelerators.
#[derive(Debug)]
pub struct DriverRule {
    pub vendor: &'static str,
    /// Devices that have the same value in any of these attributes belong to one physical GPU.
    pub gpu_id_attributes: Vec<&'static str>,
}

/// What one annotation means, and which sharing scheme writes it.
#[derive(Debug)]
pub struct AnnotationRule {
    pub vendor: &'static str,
    pub scheme: &'static str,
    pub meaning: AnnotationMeaning,
}

/// What one node label means.
#[derive(Debug)]
pub struct LabelRule {
    /// May contain `*` wildcards.
    pub key: &'static str,
    pub vendor: Option<&'static str>,
    pub meaning: LabelMeaning,
}

/// Whether a resource or a DRA driver provides accelerators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Classification<Rule> {
    Accelerator(Rule),
    /// Known to be something else, such as a network card.
    NotAccelerator,
    Unknown,
}

impl<Rule> Classification<Rule> {
    pub fn rule(self) -> Option<Rule> {
        match self {
            Classification::Accelerator(rule) => Some(rule),
            Classification::NotAccelerator | Classification::Unknown => None,
        }
    }

    /// False for an unknown name, which may still be an accelerator.
    pub fn is_not_accelerator(&self) -> bool {
        matches!(self, Classification::NotAccelerator)
    }
}
