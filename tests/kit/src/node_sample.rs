//! Builds what a node's collector reads at one time: its GPUs, their pods and their processes.

use slicebook_model::cluster::{MigInstance, PhysicalGpu};
use slicebook_model::usage::{
    ContainerAllocation, DeviceId, GpuMetric, GpuProcess, NodeSnapshot, ProcessOwner, Reading,
    SourceCoverage, device_id,
};

pub const GPU_MIB: u32 = 81_920;

/// What a node's collector reads at one time. Devices go by the kubelet's names: `GPU-0`,
/// `GPU-0::2` or `MIG-0-1`.
#[derive(Clone)]
pub struct NodeSample(pub NodeSnapshot);

fn physical_gpu(minor: u32, profiles: &[&str]) -> PhysicalGpu {
    let mut instances = Vec::new();
    for (id, &profile) in (0..).zip(profiles) {
        instances.push(MigInstance {
            id,
            profile: Some(profile.into()),
            uuids: vec![format!("MIG-{minor}-{id}").into()],
            ..MigInstance::default()
        });
    }
    PhysicalGpu {
        uuid: format!("GPU-{minor}").into(),
        minor: Some(minor),
        memory_mib: Some(GPU_MIB),
        has_mig_on: !profiles.is_empty(),
        instances,
        ..PhysicalGpu::default()
    }
}

impl NodeSample {
    /// Empty and idle GPUs, each partitioned into these profiles.
    pub fn of(gpus: u32, profiles: &[&str]) -> NodeSample {
        let mut sample = NodeSample(NodeSnapshot {
            gpus: (0..gpus).map(|minor| physical_gpu(minor, profiles)).collect(),
            coverage: SourceCoverage::ALL.into(),
            ..NodeSnapshot::default()
        });
        for name in sample.names() {
            sample = sample.reads(&name, 0, 0);
        }
        sample
    }

    /// The names of the devices that pods can be allocated.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for gpu in &self.0.gpus {
            if gpu.has_mig_on {
                names.extend(gpu.instances.iter().map(|instance| instance.uuids[0].to_string()));
            } else {
                names.push(gpu.uuid.to_string());
            }
        }
        names
    }

    fn device(&self, name: &str) -> DeviceId {
        device_id::resolve(name, &self.0.gpus).expect("the node has that device")
    }

    pub fn reads(mut self, name: &str, memory_mib: u32, kernel_percent: u32) -> NodeSample {
        let reading =
            Reading([Some(memory_mib), Some(kernel_percent * 10), None, None, None, None]);
        self.0.readings.insert(self.device(name), reading);
        self
    }

    /// The kubelet lists the device for the pod `namespace/name`.
    pub fn allocated(mut self, name: &str, path: &str) -> NodeSample {
        let (namespace, pod) = path.split_once('/').expect("namespace/name");
        let device = device_id::resolve(name, &self.0.gpus);
        self.0.allocations.push(ContainerAllocation {
            namespace: namespace.into(),
            pod: pod.into(),
            container: "main".into(),
            device,
            granted: Some(name.into()),
        });
        self
    }

    pub fn process(mut self, name: &str, program: &str, owner: ProcessOwner) -> NodeSample {
        // The same process gets the same id in every sample.
        let mut pid = 0;
        for byte in format!("{owner:?}{program}").bytes() {
            pid = (pid * 31 + u32::from(byte)) % 4_000_000;
        }
        let process =
            GpuProcess { device: self.device(name), pid, name: Some(program.into()), owner };
        self.0.processes.push((process, Reading::default()));
        self
    }

    /// Adds a process of a pod from [`crate::pod`].
    pub fn used(self, name: &str, path: &str) -> NodeSample {
        self.process(
            name,
            "python",
            ProcessOwner::Pod { uid: format!("Pod-{path}").into(), container_id: None },
        )
    }

    /// Allocated, used and busy.
    pub fn works(self, name: &str, path: &str) -> NodeSample {
        self.allocated(name, path).used(name, path).reads(name, 20_000, 70)
    }

    /// Sets a metric of the process that was added last.
    pub fn taking(mut self, gauge: GpuMetric, amount: u32) -> NodeSample {
        self.0.processes.last_mut().expect("a process").1[gauge] = Some(amount);
        self
    }

    /// As if the collector could not read this source.
    pub fn without(mut self, source: SourceCoverage) -> NodeSample {
        self.0.coverage.retain(|&own| own != source);
        match source {
            SourceCoverage::Gpus => {
                self.0 = NodeSnapshot {
                    coverage: vec![SourceCoverage::Allocations],
                    ..NodeSnapshot::default()
                }
            }
            SourceCoverage::Allocations => self.0.allocations.clear(),
            SourceCoverage::Processes => self.0.processes.clear(),
        }
        self
    }
}
