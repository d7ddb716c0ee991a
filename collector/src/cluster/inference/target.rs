//! Which pods are inference servers, and where their metrics may be. Whoever makes a pod writes all of it but its
//! status, so the address comes from the status alone, and only the port from the rest.

use std::net::IpAddr;

use serde_json::Value;
use slicebook_model::text::Text;

/// What a container's image or command mentions, the option that sets its metrics' port, and its usual ports.
const RUNTIMES: [(&str, &str, &[u16]); 5] = [
    ("vllm", "--port", &[8000]),
    ("sglang", "--port", &[30000]),
    ("text-generation-inference", "--port", &[80, 3000]),
    ("text-generation-launcher", "--port", &[80, 3000]),
    ("tritonserver", "--metrics-port", &[8002]),
];
const PORTS_MAX: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct ScrapeTarget {
    pub namespace: Text,
    pub pod: Text,
    pub address: IpAddr,
    /// The likeliest first.
    pub ports: Vec<u16>,
    /// It is a known server, ready, and no mere worker of another, so its silence is a trouble.
    pub should_answer: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_a_pods(address: IpAddr, allows_loopback: bool) -> bool {
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_local
        && !address.is_unspecified()
        && !address.is_multicast()
        && (allows_loopback || !address.is_loopback())
}

/// `None` for a container that runs no known server.
fn ports_of(container: &Value) -> Option<Vec<u16>> {
    let line =
        items(&container["command"]).chain(items(&container["args"])).filter_map(Value::as_str);
    // A shell is often given the whole command as one argument.
    let words: Vec<&str> = line
        .flat_map(|part| part.split([' ', '\t', '\n', '=']))
        .filter(|word| !word.is_empty())
        .collect();
    let mentions = |name: &str| {
        container["image"]
            .as_str()
            .into_iter()
            .chain(words.iter().copied())
            .any(|text| text.contains(name))
    };
    let (_, option, usual) = RUNTIMES.into_iter().find(|(name, ..)| mentions(name))?;
    let given = words
        .windows(2)
        .filter(|pair| pair[0] == option)
        .filter_map(|pair| pair[1].trim_matches(['"', '\'']).parse().ok());
    let declared: Vec<u16> = items(&container["ports"])
        .filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
        .collect();
    let (likely, unlikely): (Vec<u16>, Vec<u16>) =
        usual.iter().partition(|port| declared.contains(port));
    Some(
        given
            .chain(likely)
            .chain(declared.iter().copied().take(PORTS_MAX - 1))
            .chain(unlikely)
            .collect(),
    )
}

impl ScrapeTarget {
    /// Of a pod that asks for a GPU. `allows_loopback` is for a cluster that is on this host itself.
    pub fn of(pod: &Value, allows_loopback: bool) -> Option<ScrapeTarget> {
        let metadata = &pod["metadata"];
        let status = &pod["status"];
        // On the host's network its address is the node's, and any port could be another program's.
        if status["phase"] != "Running"
            || pod["spec"]["hostNetwork"] == true
            || status["podIP"] == status["hostIP"]
        {
            return None;
        }
        let address = status["podIP"].as_str()?.parse::<IpAddr>().ok()?.to_canonical();
        let annotation =
            |name: &str| metadata["annotations"][format!("prometheus.io/{name}")].as_str();
        let known = items(&pod["spec"]["containers"]).find_map(ports_of);
        let annotated =
            annotation("port").filter(|_| known.is_some() || annotation("scrape") == Some("true"));
        let is_worker = metadata["labels"]["leaderworkerset.sigs.k8s.io/worker-index"]
            .as_str()
            .is_some_and(|index| index != "0")
            || metadata["labels"]["ray.io/node-type"] == "worker";
        let is_ready = items(&status["conditions"])
            .any(|each| each["type"] == "Ready" && each["status"] == "True");
        let should_answer = known.is_some() && is_ready && !is_worker;
        let mut ports = Vec::new();
        for port in annotated
            .and_then(|port| port.parse().ok())
            .into_iter()
            .chain(known.into_iter().flatten())
        {
            ports.extend(
                (port != 0 && ports.len() < PORTS_MAX && !ports.contains(&port)).then_some(port),
            );
        }
        let [namespace, pod] =
            ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default().into());
        (is_a_pods(address, allows_loopback) && !ports.is_empty()).then_some(ScrapeTarget {
            namespace,
            pod,
            address,
            ports,
            should_answer,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::ScrapeTarget;

    fn pod(container: Value, address: &str) -> Value {
        json!({"spec": {"containers": [container]}, "status": {"phase": "Running", "podIP": address, "hostIP": "10.0.0.1"}})
    }

    #[test]
    fn each_runtime_is_found_with_its_port() {
        let ports = |container| {
            ScrapeTarget::of(&pod(container, "10.1.2.3"), false).map(|target| target.ports)
        };
        assert_eq!(ports(json!({"image": "vllm/vllm-openai"})), Some(vec![8000]));
        assert_eq!(
            ports(json!({"image": "own", "args": ["python -m sglang.launch_server --port=9000"]})),
            Some(vec![9000, 30000])
        );
        assert_eq!(
            ports(
                json!({"image": "text-generation-inference:3", "ports": [{"containerPort": 8080}]})
            ),
            Some(vec![8080, 80, 3000])
        );
        let declared = [8000, 8001, 8002].map(|port| json!({"containerPort": port}));
        assert_eq!(
            ports(json!({"image": "nvidia/tritonserver", "ports": declared})),
            Some(vec![8002, 8000, 8001])
        );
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
        let mut own = pod(server, "10.1.2.3");
        own["metadata"]["annotations"] = json!({"prometheus.io/port": "80@example.test"});
        assert_eq!(ScrapeTarget::of(&own, false).map(|target| target.ports), Some(vec![8000]));
        own["spec"]["hostNetwork"] = true.into();
        assert_eq!(ScrapeTarget::of(&own, false), None);
    }
}
