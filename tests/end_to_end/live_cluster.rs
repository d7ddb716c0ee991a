//! Tests the Helm chart and the cluster collector against a real control plane.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slicebook_model::time::{Zone, rfc3339};
use slicebook_test_kit::{A100_80, Object, a100_node, node, resource_slice};

use crate::collector::{KNOWS_TOKEN, now};
use crate::kubernetes::{Kubernetes, kubeconfig};
use crate::program::*;

/// Without what the API server fills in.
pub fn new(object: Object) -> Value {
    object.set("metadata uid", Value::Null).set("metadata creationTimestamp", Value::Null).0
}

fn pod(name: &str, team: &str, requests: &str) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"limits": slicebook_test_kit::resources(requests)}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"team": team}}, "spec": {"containers": [container]}})
}

/// GPU-hours by one dimension, times `scale`.
fn hours(server: &Server, query: &str, scale: f64) -> BTreeMap<String, f64> {
    let report = server.ask(&format!("report?filter=category%3Dgpu&group_by={query}"));
    let row = |row: &Value| {
        (
            row["group"][0].as_str().unwrap().into(),
            (row["gpu_hours"].as_f64().unwrap() * scale * 1e3).round() / 1e3,
        )
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

/// Waits for the run rate, in fourteenths of a GPU.
#[track_caller]
fn stands_at(server: &Server, expected: &[(&str, f64)]) {
    let expected: BTreeMap<String, f64> =
        expected.iter().map(|&(team, share)| (team.into(), share)).collect();
    eventually(|| {
        Some(hours(server, "label:team&range=now", 14.0))
            .filter(|found| *found != expected)
            .map_or(Ok(()), |found| Err(format!("{found:?}")))
    });
}

fn scheduled(cluster: &Kubernetes, pod: &str) -> i64 {
    let bound = || {
        let condition = cluster.get(&format!("pod {pod}"))["status"]["conditions"][0].clone();
        (condition["status"] == "True")
            .then(|| Zone::UTC.parse(condition["lastTransitionTime"].as_str().unwrap()).unwrap())
            .ok_or(condition.to_string())
    };
    eventually(bound)
}

fn install_the_chart(cluster: &Kubernetes) {
    cluster.kubectl("create namespace gpu-operator");
    let labels = json!({"app": "nvidia-dcgm-exporter"});
    let container = json!({"name": "exporter", "image": "none", "ports": [{"name": "metrics", "containerPort": 9401}]});
    cluster.create(json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "nvidia-dcgm-exporter", "namespace": "gpu-operator"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    }));
    cluster.create(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}));
    cluster.helm("install", "--create-namespace");
    let tokens = cluster.get("secret slicebook --namespace costs")["data"].clone();
    cluster.helm(
        "upgrade",
        "--set server.ingress.enabled=true,server.ingress.host=costs.example,server.ingress.tlsSecret=tls,server.webhook.secret=hooks",
    );
    assert_eq!(cluster.get("secret slicebook --namespace costs")["data"], tokens);
    cluster
        .helm("upgrade", "--reuse-values --set server.postgresSecret=database,server.replicas=3");
    let server = cluster.get("deployment slicebook --namespace costs")["spec"].clone();
    assert_mentions(
        &server.to_string(),
        &[r#""replicas":3"#, r#"{"key":"uri","name":"database"}"#, "emptyDir"],
    );

    let service = cluster.get("service slicebook-dcgm --namespace gpu-operator")["spec"].clone();
    assert_eq!(
        json!([
            service["selector"],
            service["internalTrafficPolicy"],
            service["ports"][0]["targetPort"]
        ]),
        json!([labels, "Local", 9401])
    );
    let on_nodes = cluster.get("daemonset slicebook-node --namespace costs").to_string();
    assert_mentions(
        &on_nodes,
        &[
            "slicebook-dcgm.gpu-operator.svc",
            r#""runtimeClassName":"nvidia""#,
            r#""automountServiceAccountToken":false"#,
        ],
    );
    assert_mentions(
        &cluster.get("deployment slicebook --namespace costs").to_string(),
        &["https://costs.example"],
    );
    for refused in ["get secrets", "list secrets", "delete pods", "patch nodes"] {
        cluster
            .attempt(
                "kubectl",
                &format!("auth can-i {refused} --as system:serviceaccount:costs:slicebook-cluster"),
                "",
            )
            .unwrap_err();
    }

    let ingress = cluster.get("ingress slicebook --namespace costs");
    assert_eq!(ingress["metadata"]["annotations"]["kubernetes.io/ingress.allow-http"], "false");
    let plain = "--set server.ingress.enabled=true,server.ingress.host=costs.example";
    let refusal = cluster
        .attempt("helm", &format!("template ./chart --set image.repository=r {plain}"), "")
        .unwrap_err();
    assert_mentions(&refusal, &["plain HTTP", "tlsSecret"]);
    assert!(
        !cluster
            .helm("template", &format!("{plain},server.publicUrl=http://costs.example"))
            .contains("allow-http")
    );
    let spool = cluster.get("persistentvolumeclaim slicebook-cluster --namespace costs");
    assert_eq!(spool["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");

    let alone = "--set server.enabled=false,remote.url=https://costs.example,remote.token=t,remote.caConfigMap=ca,clusterCollector.storage.enabled=false";
    let rendered = cluster.helm(
        "template",
        &format!("{alone} --kube-version 1.34.1-gke.1 --set nodeCollector.priorityClassName=high"),
    );
    assert!(rendered.contains("privileged: true") && !rendered.contains("admin-token"));
    cluster
        .attempt(
            "kubectl",
            "create --dry-run=server --validate=strict --filename -",
            &rendered
                .replace("name: slicebook", "name: other")
                .replace("name: costs-", "name: other-")
                .replace("io/name: other", "io/name: slicebook"),
        )
        .unwrap();
}

#[test]
fn a_live_cluster_is_billed_as_it_changes() {
    let mut cluster = Kubernetes::start();
    let home = Home::new();
    install_the_chart(&cluster);
    let token = cluster.kubectl("create token slicebook-cluster --namespace costs");
    let config = home.write("kubeconfig", kubeconfig(&cluster.url, token.trim()));
    let server = home.serve(&format!("{KNOWS_TOKEN} --prices prices.csv"));
    let collect = || {
        let mut command = home.collector("cluster --interval 1", &server.url);
        command.env("KUBECONFIG", &config);
        home.start(command)
    };
    let mut collector = collect();
    sees(|| server.ask("sources"), &["\"Live\""]);

    // One GPU, partitioned into 3g + 2g + 1g + 1g.
    let labels = format!("gpu.product={A100_80} gpu.count=1 gpu.memory=81920 mig.strategy=mixed");
    cluster.create(new(node("n1")
        .nvidia(&labels)
        .offers("pods=110 mig-3g.40gb=1 mig-2g.20gb=1 mig-1g.10gb=2")));
    cluster.create(pod("rank", "search", "mig-3g.40gb=1"));
    cluster.create(pod("queued", "vision", "mig-3g.40gb=2"));
    stands_at(&server, &[("search", 6.0), ("__idle__", 8.0)]);
    sees(|| server.ask("sources"), &["default/queued", "2 × mig-3g.40gb"]);

    // A pod that lives for seconds is allocated its slice until it is gone, although it was asked
    // to go at once.
    cluster.create(pod("brief", "speech", "mig-2g.20gb=1"));
    let bound = scheduled(&cluster, "brief");
    cluster.kubectl("delete pod brief --wait=false");
    std::thread::sleep(std::time::Duration::from_secs(2));
    let before = now();
    cluster.kubectl("delete pod brief --force");
    cluster.kubectl("label pod rank team=ads --overwrite");
    stands_at(&server, &[("ads", 6.0), ("__idle__", 8.0)]);
    let seconds = hours(&server, "label:team", 3600.0 * 7.0 / 2.0);
    assert!(
        ((before - bound) as f64..=(now() - bound) as f64).contains(&seconds["speech"])
            && seconds["search"] > 0.0,
        "{seconds:?}"
    );

    // Repartitioned into 3g + 3g, which the pod that waited can take.
    cluster.kubectl("delete pod rank --force");
    let layout = slicebook_test_kit::resources("mig-3g.40gb=2 mig-2g.20gb=0 mig-1g.10gb=0");
    cluster.patch(
        "node n1 --subresource status",
        json!({"status": {"capacity": layout, "allocatable": layout}}),
    );
    scheduled(&cluster, "queued");
    stands_at(&server, &[("vision", 14.0)]);

    // A second node hands out its GPU through DRA. The claim is charged although Kubernetes forgets
    // its allocation.
    cluster.create(new(node("n2").offers("pods=110")));
    cluster.create(new(resource_slice(&[("gpu-0", "GPU-a", None)])
        .set("spec nodeName", "n2")
        .set("spec pool resourceSliceCount", 1)));
    cluster.create(json!({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}, "spec": {}}));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}});
    cluster.create(json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "gpu"}, "spec": {"devices": {"requests": [request]}}}));
    cluster.create(Object(pod("claiming", "robots", "")).claims("gpu").0);
    stands_at(&server, &[("vision", 14.0), ("robots", 14.0)]);
    cluster.kubectl("delete pod claiming --force");
    cluster.patch(
        "resourceclaim gpu --subresource status",
        json!({"status": {"allocation": null, "reservedFor": null}}),
    );
    cluster.kubectl("delete node n2");
    stands_at(&server, &[("vision", 14.0)]);
    assert!(hours(&server, "label:team", 3600.0)["robots"] > 0.0);
    assert_eq!(server.ask("report")["notes"], json!([]));

    // A deletion while nobody watches.
    collector.terminate();
    cluster.kubectl("delete pod queued --force");
    std::thread::sleep(std::time::Duration::from_secs(2));
    let _collector = collect();
    stands_at(&server, &[("__idle__", 14.0)]);
    assert!(hours(&server, "idle_reason", 3600.0)["unobserved"] >= 1.0);
    assert_mentions(
        &server.ask("report")["notes"].to_string(),
        &["1 pod (default/queued) is estimated"],
    );

    cluster.kill_api_server();
    cluster.start_api_server();
    cluster.create(pod("after", "search", "mig-3g.40gb=1"));
    scheduled(&cluster, "after");
    stands_at(&server, &[("search", 7.0), ("__idle__", 7.0)]);

    // The same in one process, under the kubeconfig's name for the cluster.
    let laptop = Home::new();
    let watch = |options: &str| {
        let mut command = laptop.command(&format!("serve --listen 127.0.0.1:0 --watch {options}"));
        command.env("KUBECONFIG", &config);
        laptop.start(command)
    };
    let mut watching = Server::of(watch(""));
    stands_at(&watching, &[("search", 7.0), ("__idle__", 7.0)]);
    watching.process.terminate();
    assert_eq!(
        laptop.report("--range now --group-by cluster")["rows"][0]["group"],
        json!(["on-loopback"])
    );
    assert_mentions(
        &watch("--cluster renamed").log_after_failure(),
        &["billed twice", "on-loopback"],
    );
    cluster.kubectl("delete clusterrolebinding costs-slicebook-cluster");
    assert_mentions(&watch("").log_after_failure(), &["forbidden", "Grant list and watch"]);
}

/// The test stands in for the kubelet, and writes each status as that does.
#[test]
fn the_watch_keeps_a_node_without_gpus_and_its_pods() {
    let cluster = Kubernetes::start();
    let home = Home::new();
    home.write("plain.csv", "instance_type,node_hourly\nbox,10");
    let server = home.serve(&format!("{KNOWS_TOKEN} --prices plain.csv"));
    install_the_chart(&cluster);
    let token = cluster.kubectl("create token slicebook-cluster --namespace costs");
    let mut command = home.collector("cluster --interval 1", &server.url);
    command.env("KUBECONFIG", home.write("kubeconfig", kubeconfig(&cluster.url, token.trim())));
    let _collector = home.start(command);

    cluster.create(new(node("n1").offers("pods=110")));
    cluster.create(pod("head", "ray", "cpu=16 memory=64Gi"));
    eventually(|| {
        let report = server.ask("report?range=now&filter=label:team%3Dray");
        if report["total"]["cost"] == 2.5 { Ok(()) } else { Err(report.to_string()) }
    });
}

#[test]
fn a_pod_is_charged_until_the_kubelet_ends_it_and_not_until_it_is_deleted() {
    let cluster = Kubernetes::start();
    let home = Home::new();
    let mut command = home.command("serve --listen 127.0.0.1:0 --watch");
    command.env("KUBECONFIG", cluster.config());
    let server = Server::of(home.start(command));
    let machine = || new(a100_node("n1", 4).offers("pods=110"));
    cluster.create(machine());
    let set_status = |name: &str, status: Value| {
        let pod = Object(cluster.get(&format!("pod {name}"))).set("status", status);
        cluster
            .attempt("kubectl", "replace --subresource status --filename -", &pod.0.to_string())
            .unwrap();
    };
    let rejected = |start: i64| Object(json!({})).rejected(&rfc3339(start)).0["status"].take();

    let mut bound = BTreeMap::new();
    for name in ["readmitted", "evicted", "steady"] {
        let mut pod = pod(name, name, "gpu=1");
        pod["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "helper", "image": "none"}));
        cluster.create(pod);
        let start = scheduled(&cluster, name);
        let conditions = cluster.get(&format!("pod {name}"))["status"]["conditions"].take();
        set_status(
            name,
            json!({"phase": "Running", "startTime": rfc3339(start), "conditions": conditions}),
        );
        bound.insert(name, start);
    }
    cluster.create(pod("refused", "refused", "gpu=1"));
    set_status("refused", rejected(scheduled(&cluster, "refused")));
    stands_at(
        &server,
        &[("readmitted", 14.0), ("evicted", 14.0), ("steady", 14.0), ("__idle__", 14.0)],
    );

    let before = now();
    set_status("readmitted", rejected(bound["readmitted"]));
    let evicted =
        Object(cluster.get("pod evicted")).evicted_after_helper(&rfc3339(bound["evicted"] + 1));
    set_status("evicted", evicted.0["status"].clone());
    let after = now();
    stands_at(&server, &[("steady", 14.0), ("__idle__", 42.0)]);
    std::thread::sleep(std::time::Duration::from_secs(3));
    cluster.kubectl("delete pod refused readmitted evicted --force");

    // The kubelet registers its node again, and its pod runs on.
    cluster.kubectl("delete node n1");
    cluster.create(Object(machine()).labels("again=true").0);
    sees(|| server.ask("report?range=now&group_by=node_label:again"), &[r#"["true"]"#]);
    stands_at(&server, &[("steady", 14.0), ("__idle__", 42.0)]);

    let seconds = hours(&server, "label:team", 3600.0);
    assert!(!seconds.contains_key("refused"), "{seconds:?}");
    for name in ["readmitted", "evicted"] {
        // The API server tells its time in whole seconds.
        let lived = (before - 1 - bound[name]) as f64..=(after + 1 - bound[name]) as f64;
        assert!(lived.contains(&seconds[name]), "{name} lived for {lived:?}: {seconds:?}");
    }
}
