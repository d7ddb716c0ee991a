//! Decides which pods are inference servers, and where their metrics may be.
//!
//! Whoever creates a pod controls all of it but its status. So the address comes from the status
//! alone, and only the port from the rest.

use std::net::IpAddr;

use serde_json::Value;
use slicebook_model::text::Text;

const PORTS_MAX: usize = 4;

/// How one inference server is recognised, and where it serves its metrics.
struct KnownRuntime {
    /// What a container's image or command mentions.
    keyword: &'static str,
    port_option: &'static str,
    default_ports: &'static [u16],
}

const RUNTIMES: [KnownRuntime; 5] = [
    KnownRuntime { keyword: "vllm", port_option: "--port", default_ports: &[8000] },
    KnownRuntime { keyword: "sglang", port_option: "--port", default_ports: &[30000] },
    KnownRuntime {
        keyword: "text-generation-inference",
        port_option: "--port",
        default_ports: &[80, 3000],
    },
    KnownRuntime {
        keyword: "text-generation-launcher",
        port_option: "--port",
        default_ports: &[80, 3000],
    },
    KnownRuntime { keyword: "tritonserver", port_option: "--metrics-port", default_ports: &[8002] },
];

/// A pod that may serve inference metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct ScrapeTarget {
    pub namespace: Text,
    pub pod: Text,
    pub address: IpAddr,
    /// The likeliest first. Never empty.
    pub ports: Vec<u16>,
    /// It is a known server, ready, and not a worker of another, so its silence is an error.
    pub should_answer: bool,
}

impl ScrapeTarget {
    /// For a pod that has a GPU. `allows_loopback` is for a cluster that runs on this host.
    pub fn of(pod: &Value, allows_loopback: bool) -> Option<ScrapeTarget> {
        let address = pod_address(pod, allows_loopback)?;
        let metadata = &pod["metadata"];
        let annotations = &metadata["annotations"];
        let runtime_ports = items(&pod["spec"]["containers"]).find_map(runtime_ports);
        let is_known_server = runtime_ports.is_some();

        let mut candidates: Vec<u16> = Vec::new();
        if is_known_server || annotations["prometheus.io/scrape"] == "true" {
            let annotated = annotations["prometheus.io/port"].as_str();
            candidates.extend(annotated.and_then(|port| port.parse::<u16>().ok()));
        }
        candidates.extend(runtime_ports.unwrap_or_default());
        let mut ports = Vec::new();
        for port in candidates {
            if port != 0 && ports.len() < PORTS_MAX && !ports.contains(&port) {
                ports.push(port);
            }
        }
        if ports.is_empty() {
            return None;
        }
        Some(ScrapeTarget {
            namespace: metadata["namespace"].as_str().unwrap_or_default().into(),
            pod: metadata["name"].as_str().unwrap_or_default().into(),
            address,
            ports,
            should_answer: is_known_server && is_ready(pod) && !is_worker(&metadata["labels"]),
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The address of a running pod, if nothing but that pod can be listening there.
fn pod_address(pod: &Value, allows_loopback: bool) -> Option<IpAddr> {
    let status = &pod["status"];
    // On the host's network its address is the node's, and any port could be another program's.
    let is_on_host_network =
        pod["spec"]["hostNetwork"] == true || status["podIP"] == status["hostIP"];
    if status["phase"] != "Running" || is_on_host_network {
        return None;
    }
    let address = status["podIP"].as_str()?.parse::<IpAddr>().ok()?.to_canonical();
    let is_link_scoped = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if is_link_scoped || address.is_unspecified() || address.is_multicast() {
        return None;
    }
    if address.is_loopback() && !allows_loopback {
        return None;
    }
    Some(address)
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Of a server that spans several pods, only the leader serves metrics.
fn is_worker(labels: &Value) -> bool {
    let worker_index = labels["leaderworkerset.sigs.k8s.io/worker-index"].as_str();
    worker_index.is_some_and(|index| index != "0") || labels["ray.io/node-type"] == "worker"
}

/// The ports to try, the likeliest first. `None` for a container that runs no known server.
fn runtime_ports(container: &Value) -> Option<Vec<u16>> {
    // A shell is often given the whole command as one argument.
    let words: Vec<&str> = items(&container["command"])
        .chain(items(&container["args"]))
        .filter_map(Value::as_str)
        .flat_map(|argument| argument.split([' ', '\t', '\n', '=']))
        .filter(|word| !word.is_empty())
        .collect();
    let image = container["image"].as_str().unwrap_or_default();
    let runtime = RUNTIMES.iter().find(|runtime| {
        image.contains(runtime.keyword) || words.iter().any(|word| word.contains(runtime.keyword))
    })?;

    let mut ports: Vec<u16> = words
        .windows(2)
        .filter(|pair| pair[0] == runtime.port_option)
        .filter_map(|pair| pair[1].trim_matches(['"', '\'']).parse().ok())
        .collect();
    let declared: Vec<u16> = items(&container["ports"])
        .filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
        .collect();
    let (declared_defaults, other_defaults): (Vec<u16>, Vec<u16>) =
        runtime.default_ports.iter().partition(|port| declared.contains(port));
    ports.extend(declared_defaults);
    ports.extend(declared.into_iter().take(PORTS_MAX - 1));
    ports.extend(other_defaults);
    Some(ports)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::ScrapeTarget;

    fn pod(container: Value, address: &str) -> Value {
        json!({
            "spec": {"containers": [container]},
            "status": {"phase": "Running", "podIP": address, "hostIP": "10.0.0.1"},
        })
    }

    fn ports(container: Value) -> Option<Vec<u16>> {
        ScrapeTarget::of(&pod(container, "10.1.2.3"), false).map(|target| target.ports)
    }

    #[test]
    fn each_runtime_is_found_with_its_port() {
        assert_eq!(ports(json!({"image": "vllm/vllm-openai"})), Some(vec![8000]));
        let sglang =
            json!({"image": "own", "args": ["python -m sglang.launch_server --port=9000"]});
        assert_eq!(ports(sglang), Some(vec![9000, 30000]));
        let tgi =
            json!({"image": "text-generation-inference:3", "ports": [{"containerPort": 8080}]});
        assert_eq!(ports(tgi), Some(vec![8080, 80, 3000]));
        let declared = [8000, 8001, 8002].map(|port| json!({"containerPort": port}));
        let triton = json!({"image": "nvidia/tritonserver", "ports": declared});
        assert_eq!(ports(triton), Some(vec![8002, 8000, 8001]));
        assert_eq!(ports(json!({"image": "pytorch", "ports": declared})), None);
    }

    #[test]
    fn only_a_pods_own_address_is_ever_a_target() {
        let server = json!({"image": "vllm"});
        for address in [
            "169.254.1.1",
            "::ffff:169.254.1.1",
            "fe80::1",
            "127.0.0.1",
            "0.0.0.0",
            "224.0.0.1",
            "10.0.0.1",
            "example.test",
            "",
        ] {
            assert_eq!(ScrapeTarget::of(&pod(server.clone(), address), false), None, "{address}");
        }
        let mut valid = pod(server, "10.1.2.3");
        valid["metadata"]["annotations"] = json!({"prometheus.io/port": "80@example.test"});
        assert_eq!(ScrapeTarget::of(&valid, false).map(|target| target.ports), Some(vec![8000]));
        valid["spec"]["hostNetwork"] = true.into();
        assert_eq!(ScrapeTarget::of(&valid, false), None);
    }
}
