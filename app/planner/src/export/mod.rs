//! Exports a plan: the files and commands that carry it out. Slicebook only writes them, and never
//! changes a cluster itself.

mod changes;
mod files;
mod mig_parted;
mod quoting;
mod steps;

use serde::{Deserialize, Serialize};

use crate::scenario::Scenario;
pub use changes::DEVICES_LABEL;
use changes::PlanChanges;
pub use steps::ExportStep;

/// Everything that it takes to get from today's fleet to the planned one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanExport {
    pub steps: Vec<ExportStep>,
    pub files: Vec<ExportFile>,
}

/// One file of an export.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportFile {
    pub name: String,
    pub title: String,
    pub text: String,
}

impl Scenario {
    /// The plan's MIG layouts, as a config for NVIDIA's mig-parted.
    pub fn mig_parted_config(&self) -> String {
        mig_parted::config(&self.plan)
    }

    /// Files that would be empty are left out.
    pub fn export(&self) -> PlanExport {
        let changes = PlanChanges::new(self);
        let node_pools = files::karpenter_node_pools(&changes);
        let steps = steps::steps(&changes, !node_pools.is_empty());

        let header = if self.synthetic { "# From synthetic data.\n" } else { "" };
        let mut files = Vec::new();
        let mut add_file = |name: &str, title: &str, text: &str| {
            if !text.is_empty() {
                let text = format!("{header}{text}");
                files.push(ExportFile { name: name.into(), title: title.into(), text });
            }
        };
        if !changes.changed_nodes.is_empty() {
            let config = self.mig_parted_config();
            add_file("mig-parted.yaml", "mig-parted config", &config);
            add_file("configmap.yaml", "GPU Operator ConfigMap", &mig_parted::config_map(&config));
        }
        add_file("labels.txt", "Node labels", &files::label_commands(&changes));
        add_file("karpenter.yaml", "Karpenter NodePools", &node_pools);
        add_file("requests.yaml", "Workloads' requests", &files::resource_requests(&changes));
        add_file("steps.txt", "Steps", &steps::script(&steps));
        PlanExport { steps, files }
    }
}
