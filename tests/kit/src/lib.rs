//! Synthetic Kubernetes objects, as kubectl prints them.
//!
//! Labels and resources are written `"key=value key=value"`. Resources whose names begin with
//! `gpu` or `mig` get NVIDIA's prefix. A time such as `"09:30"` is on [`DAY`].

pub mod feed;
pub mod fuzz;
pub mod node_sample;
pub mod simulation;

use serde_json::{Map, Value, json};

pub const DAY: &str = "2026-11-02";
pub const A100_80: &str = "NVIDIA-A100-SXM4-80GB";
pub const A100_40: &str = "NVIDIA-A100-SXM4-40GB";
pub const H100: &str = "NVIDIA-H100-80GB-HBM3";
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// A Kubernetes object as JSON, with methods that set its fields.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

/// The RFC 3339 form of a time such as `"09:30"`. A full timestamp stays as it is.
pub fn at(time: &str) -> String {
    match time {
        "24:00" => "2026-11-03T00:00:00Z".into(),
        _ if time.len() == 5 => format!("{DAY}T{time}:00Z"),
        _ => time.into(),
    }
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|pair| pair.split_once('=').expect("key=value"))
}

pub fn resources(text: &str) -> Map<String, Value> {
    let mut resources = Map::new();
    for (name, amount) in pairs(text) {
        let is_nvidias = name.starts_with("gpu") || name.starts_with("mig");
        let prefix = if is_nvidias && !name.contains('/') { "nvidia.com/" } else { "" };
        resources.insert(format!("{prefix}{name}"), amount.into());
    }
    resources
}

/// `path` is `name`, or `namespace/name`.
fn object(kind: &str, path: &str) -> Object {
    let uid = format!("{kind}-{path}");
    let mut metadata = json!({"name": path, "uid": uid, "creationTimestamp": LONG_AGO});
    if let Some((namespace, name)) = path.split_once('/') {
        metadata["name"] = name.into();
        metadata["namespace"] = namespace.into();
    }
    Object(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}))
}

/// A ready node of the instance type `box`, with 64 CPUs, 256 GiB and as yet no GPU.
pub fn node(name: &str) -> Object {
    object("Node", name)
        .instance_type("box")
        .offers("cpu=64 memory=256Gi")
        .set("status conditions", json!([{"type": "Ready", "status": "True"}]))
}

/// A node with whole A100 GPUs, labelled by GPU feature discovery.
pub fn a100_node(name: &str, gpus: u32) -> Object {
    node(name)
        .nvidia(&format!("gpu.product={A100_80} gpu.count={gpus} gpu.memory=81920"))
        .offers(&format!("gpu={gpus}"))
}

/// A running pod, `namespace/name`, on the node `n1`.
pub fn pod(path: &str, requests: &str) -> Object {
    let amounts = resources(requests);
    let container = json!({"name": "main", "resources": {"requests": amounts, "limits": amounts}});
    object("Pod", path)
        .set("spec containers", json!([container]))
        .on("n1")
        .set("status phase", "Running")
        .bound(LONG_AGO)
}

pub fn namespace(name: &str) -> Object {
    object("Namespace", name)
}

/// The ResourceSlice of `n1`. Each device is a name, its GPU's UUID and, for a MIG device, its
/// profile.
pub fn resource_slice(devices: &[(&str, &str, Option<&str>)]) -> Object {
    let mut listed = Vec::new();
    for &(name, gpu, profile) in devices {
        let attributes = match profile {
            Some(profile) => format!("type=mig profile={profile} parentUUID={gpu}"),
            None => format!("type=gpu uuid={gpu}"),
        };
        let mut device = device(name, &attributes);
        device["attributes"]["productName"] = json!({"string": "NVIDIA A100-SXM4-80GB"});
        listed.push(device);
    }
    slice_of("gpu.nvidia.com", listed)
}

/// A ResourceSlice of `n1`, with devices in the API's shape.
pub fn slice_of(driver: &str, devices: Vec<Value>) -> Object {
    let pool = json!({"name": "n1", "generation": 1});
    let spec = json!({"driver": driver, "nodeName": "n1", "pool": pool, "devices": devices});
    object("ResourceSlice", &format!("n1-{driver}"))
        .set("apiVersion", "resource.k8s.io/v1")
        .set("spec", spec)
}

/// A device for [`slice_of`], whose attributes are strings.
pub fn device(name: &str, attributes: &str) -> Value {
    let attributes: Map<String, Value> =
        pairs(attributes).map(|(key, value)| (key.into(), json!({"string": value}))).collect();
    json!({"name": name, "attributes": attributes})
}

/// A ResourceClaim, `namespace/name`, that was allocated one of NVIDIA's devices on `n1`.
pub fn resource_claim(path: &str, device: &str) -> Object {
    claim_of("gpu.nvidia.com", path, device)
}

pub fn claim_of(driver: &str, path: &str, device: &str) -> Object {
    let result = json!({"request": "gpu", "driver": driver, "pool": "n1", "device": device});
    object("ResourceClaim", path)
        .set("apiVersion", "resource.k8s.io/v1")
        .set("status allocation devices results", json!([result]))
}

/// The JSON of `kubectl get -o json`.
pub fn dump(objects: &[Object]) -> String {
    let items: Vec<&Value> = objects.iter().map(|object| &object.0).collect();
    serde_json::to_string_pretty(&json!({"apiVersion": "v1", "items": items, "kind": "List"}))
        .expect("JSON")
}

impl Object {
    /// Sets the field at a path of keys, which spaces separate.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Object {
        let mut field = &mut self.0;
        for key in path.split(' ') {
            field = &mut field[key];
        }
        *field = value.into();
        self
    }

    fn set_all(mut self, path: &str, fields: Map<String, Value>) -> Object {
        for (key, value) in fields {
            self = self.set(&format!("{path} {key}"), value);
        }
        self
    }

    pub fn uid(self, uid: &str) -> Object {
        self.set("metadata uid", uid)
    }

    pub fn version(self, version: u32) -> Object {
        self.set("metadata resourceVersion", version.to_string())
    }

    pub fn labels(self, text: &str) -> Object {
        self.set_all(
            "metadata labels",
            pairs(text).map(|(key, value)| (key.into(), value.into())).collect(),
        )
    }

    /// Sets labels, with NVIDIA's prefix.
    pub fn nvidia(self, labels: &str) -> Object {
        self.set_all("metadata labels", resources(labels))
    }

    pub fn annotation(self, key: &str, value: &str) -> Object {
        self.set(&format!("metadata annotations {key}"), value)
    }

    pub fn instance_type(self, name: &str) -> Object {
        self.set("metadata labels node.kubernetes.io/instance-type", name)
    }

    pub fn region(self, name: &str) -> Object {
        self.set("metadata labels topology.kubernetes.io/region", name)
    }

    /// Sets a node's capacity, and makes all of it allocatable.
    pub fn offers(self, text: &str) -> Object {
        self.set_all("status capacity", resources(text)).allocatable(text)
    }

    pub fn allocatable(self, text: &str) -> Object {
        self.set_all("status allocatable", resources(text))
    }

    pub fn created(self, time: &str) -> Object {
        self.set("metadata creationTimestamp", at(time))
    }

    pub fn deleted(self, time: &str) -> Object {
        self.set("metadata deletionTimestamp", at(time))
    }

    pub fn on(self, node: &str) -> Object {
        self.set("spec nodeName", node)
    }

    pub fn bound(self, time: &str) -> Object {
        self.set("status conditions", json!([])).condition("PodScheduled", time)
    }

    pub fn condition(mut self, kind: &str, time: &str) -> Object {
        let condition = json!({"type": kind, "status": "True", "lastTransitionTime": at(time)});
        self.0["status"]["conditions"].as_array_mut().expect("conditions").push(condition);
        self
    }

    pub fn finished(self, time: &str) -> Object {
        self.set("status phase", "Succeeded").set("status containerStatuses", terminated(time, 0))
    }

    pub fn ran(self, from: &str, to: &str) -> Object {
        self.bound(from).finished(to)
    }

    pub fn owner(self, kind: &str, name: &str) -> Object {
        self.set(
            "metadata ownerReferences",
            json!([{"kind": kind, "name": name, "controller": true}]),
        )
    }

    /// As the kubelet leaves a pod that it refuses: with nothing but a start, which may be long
    /// ago.
    pub fn rejected(self, start: &str) -> Object {
        let status = json!({
            "phase": "Failed",
            "reason": "UnexpectedAdmissionError",
            "message": "Pod was rejected: Allocate failed",
            "startTime": at(start),
        });
        self.set("status", status)
    }

    /// Evicted after a helper container had finished. The kubelet has lost the record of the main
    /// one.
    pub fn evicted_after_helper(mut self, helper_end: &str) -> Object {
        self.0["spec"]["containers"]
            .as_array_mut()
            .expect("containers")
            .push(json!({"name": "helper"}));
        let finished = json!({"exitCode": 0, "finishedAt": at(helper_end)});
        let lost = json!({"exitCode": 137, "reason": "ContainerStatusUnknown"});
        let helper = json!({"name": "helper", "state": {"terminated": finished}});
        let main = json!({"name": "main", "state": {"terminated": lost}});
        self.set("status phase", "Failed")
            .set("status reason", "Evicted")
            .set("status containerStatuses", json!([helper, main]))
    }

    pub fn tainted(self, key: &str) -> Object {
        self.set("spec taints", json!([{"key": key, "effect": "NoSchedule"}]))
    }

    pub fn privileged(mut self) -> Object {
        self.0["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
        self
    }

    /// It has no node, and has had none since it was created.
    pub fn waiting(self, since: &str) -> Object {
        self.set("spec nodeName", Value::Null)
            .set("status", json!({"phase": "Pending"}))
            .created(since)
    }

    pub fn uid_text(&self) -> &str {
        self.0["metadata"]["uid"].as_str().expect("a UID")
    }

    pub fn claims(self, name: &str) -> Object {
        self.set("spec resourceClaims", json!([{"name": "gpu", "resourceClaimName": name}]))
    }
}

/// The statuses of one container that has ended.
pub fn terminated(time: &str, exit_code: u8) -> Value {
    let state = json!({"terminated": {"exitCode": exit_code, "finishedAt": at(time)}});
    json!([{"name": "main", "state": state}])
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
