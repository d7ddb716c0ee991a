//! Tests exported plans against a real Kubernetes API server and scheduler.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use slicebook_test_kit::resources;

use crate::kubernetes::{Kubernetes, tool};
use crate::program::*;

const TEAM: &str = "team";
const STATE: &str = "nvidia.com/mig.config.state";

/// A rented node of eight A100s that offers these devices. The pool `reserved` is tainted.
fn node(name: &str, pool: &str, devices: &Value) -> Value {
    let labels = json!({
        "kubernetes.io/hostname": name, "karpenter.sh/nodepool": pool, "node.kubernetes.io/instance-type": "p4de.24xlarge",
        "topology.kubernetes.io/region": "us-east-1", "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.count": "8",
    });
    let mut has = resources("cpu=64 memory=256Gi pods=110");
    has.extend(devices.as_object().cloned().unwrap_or_default());
    let taints =
        Vec::from_iter((pool == "reserved").then(|| json!({"key": TEAM, "effect": "NoSchedule"})));
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": name == "closed"},
        "status": {"capacity": has, "allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A StatefulSet's pod with /dev/shm in memory. Those of `private` keep to the reserved pool, and
/// `open` to the other.
fn pod(app: &str, name: &str, device: Option<&str>, cpu: u32) -> Value {
    let mut limits = resources(&format!("cpu={cpu}"));
    limits.extend(device.map(|device| (device.to_owned(), json!("1"))));
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": app, "uid": app, "controller": true});
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}], "terminationGracePeriodSeconds": 0,
        },
    });
    if app == "private" {
        pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": "reserved"});
        pod["spec"]["tolerations"] = json!([{"key": TEAM, "operator": "Exists"}]);
    }
    pod
}

fn bound(mut pod: Value, node: &str) -> Value {
    pod["spec"]["nodeName"] = json!(node);
    pod
}

/// Creates these nodes and pods, and leaves their dump and some smaller needs in the cluster's
/// home.
fn set_up(cluster: &Kubernetes, nodes: &[(&str, &str)], pods: Vec<Value>, needs: &str) {
    let nodes = nodes.iter().map(|(name, pool)| node(name, pool, &json!({"nvidia.com/gpu": "8"})));
    cluster.create(
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(nodes.chain(pods))}),
    );
    cluster.home.write("dump.json", cluster.kubectl("get nodes,pods --output json"));
    cluster.home.write("needs.csv", format!("name,replicas,gpu_memory_gib,compute\n{needs}"));
}

fn running(app: &str, count: usize, cpu: u32, node: &str) -> Vec<Value> {
    (0..count)
        .map(|index| {
            bound(pod(app, &format!("{app}-{node}-{index}"), Some("nvidia.com/gpu"), cpu), node)
        })
        .collect()
}

#[test]
fn the_scheduler_accepts_every_pod_on_its_planned_node() {
    let cluster = Kubernetes::start();
    let nodes = [
        ("busy", "shared"),
        ("closed", "shared"),
        ("plain", "shared"),
        ("spare", "shared"),
        ("kept", "reserved"),
    ];
    let web = bound(pod("web", "web", None, 40), "busy");
    let pods = [
        running("open", 4, 5, "busy"),
        running("open", 8, 5, "closed"),
        running("open", 6, 5, "plain"),
        running("private", 2, 2, "kept"),
        vec![web.clone()],
    ];
    set_up(&cluster, &nodes, pods.concat(), "default/open,24,8,0.1\ndefault/private,12,15,0.25");
    let plan: Value = serde_json::from_str(
        &cluster.home.run("plan dump.json --workloads needs.csv --format json"),
    )
    .unwrap();
    assert_eq!(plan["unplaced"], json!([]));
    cluster.kubectl("delete pods,nodes --all --wait=false");

    let mut pods = Vec::new();
    for planned in plan["nodes"].as_array().unwrap() {
        let name = planned["name"].as_str().unwrap().replace([' ', '(', ')', '#'], "");
        let mut offered: BTreeMap<String, u32> = BTreeMap::new();
        for device in
            planned["gpus"].as_array().unwrap().iter().flat_map(|gpu| gpu.as_array().unwrap())
        {
            let resource = match device["profile"].as_str().unwrap() {
                "whole" => "nvidia.com/gpu".to_owned(),
                profile => format!("nvidia.com/mig-{profile}"),
            };
            *offered.entry(resource.clone()).or_default() += 1;
            let Some(app) =
                device["workload"].as_str().map(|name| name.trim_start_matches("default/"))
            else {
                continue;
            };
            let mut pod = pod(
                app,
                &format!("planned-{}", pods.len()),
                Some(&resource),
                if app == "open" { 5 } else { 2 },
            );
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
            pod["spec"]["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
            pods.push(pod);
        }
        cluster.create(node(
            &name,
            planned["offer"].as_str().unwrap().split(' ').next().unwrap(),
            &json!(offered),
        ));
    }
    assert_eq!((pods.len(), plan["nodes"].as_array().unwrap().len()), (36, 3));
    cluster
        .create(json!({"apiVersion": "v1", "kind": "List", "items": ([vec![web], pods].concat())}));
    eventually(|| {
        match cluster.kubectl("get pods --field-selector spec.nodeName= --output name") {
            pending if pending.is_empty() => Ok(()),
            pending => Err(pending),
        }
    });
}

/// Runs the exported steps as if pasted, with Enter at every pause. The test stands in for
/// mig-manager.
fn paste(cluster: &Kubernetes) -> bool {
    let export = cluster.home.run("plan dump.json --workloads needs.csv --format export");
    for file in export.split("# ===== ").skip(1) {
        let (name, text) = file.split_once(" =====\n").unwrap();
        cluster.home.write(name, text);
    }
    let mut shell: Command = cluster.home.program("/bin/sh", "steps.txt");
    shell.env("PATH", tool("kubectl").parent().unwrap());
    std::thread::scope(|scope| {
        let pasted = scope.spawn(|| feed(shell, &[b'\n'; 20]));
        while !pasted.is_finished() {
            let selector = format!("nvidia.com/mig.config,!{STATE}");
            cluster.kubectl(&format!("label nodes --selector {selector} {STATE}=success"));
        }
        pasted.join().unwrap().status.success()
    })
}

#[test]
fn the_exported_steps_run_and_one_that_fails_stops_the_rest() {
    let cluster = Kubernetes::start();
    cluster.kubectl("create namespace gpu-operator");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "clusterpolicies.nvidia.com"},
        "spec": {
            "group": "nvidia.com", "scope": "Cluster", "names": {"plural": "clusterpolicies", "singular": "clusterpolicy", "kind": "ClusterPolicy"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    let policy = json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}});
    eventually(|| cluster.attempt("kubectl", "create --filename -", &policy.to_string()));
    let pods = [running("open", 6, 1, "n1"), running("open", 6, 1, "n2")].concat();
    set_up(&cluster, &[("n1", "shared"), ("n2", "shared")], pods, "default/open,12,8,0.1");
    let layout = |name: &str| {
        cluster.get(&format!("node {name}"))["metadata"]["labels"]["nvidia.com/mig.config"].clone()
    };
    let is_cordoned =
        |name: &str| cluster.get(&format!("node {name}"))["spec"]["unschedulable"] == true;

    // kubectl will not evict a pod that no controller would bring back.
    let mut bare = bound(pod("bare", "bare", None, 1), "n1");
    bare["metadata"]["ownerReferences"] = json!([]);
    cluster.create(bare);
    assert!(!paste(&cluster));
    assert_eq!((layout("n1"), is_cordoned("n2")), (Value::Null, false));

    cluster.kubectl("delete pod bare");
    assert!(paste(&cluster));
    let layouts = cluster.get("configmap slicebook-mig-config --namespace gpu-operator")["data"]["config.yaml"].clone();
    assert!(layouts.as_str().unwrap().contains(layout("n1").as_str().unwrap()));
    assert_eq!(cluster.get("clusterpolicy cluster-policy")["spec"]["mig"]["strategy"], "mixed");
    assert_eq!(
        (is_cordoned("n1"), is_cordoned("n2"), cluster.get("pods")["items"].clone()),
        (false, true, json!([]))
    );
}
