//! Tests reading kubectl dumps in the shapes that people save, and refusing other files.

use serde_json::json;
use slicebook_model::cluster::{ReadError, read_dump};
use slicebook_test_kit::*;

use crate::scenario::*;

const YAML: &str = "\
# A synthetic node and its pod.
apiVersion: v1
kind: Node
metadata:
  name: n1
  creationTimestamp: 2026-01-01T00:00:00Z
  labels: {node.kubernetes.io/instance-type: box, nvidia.com/gpu.count: 2, nvidia.com/gpu.present: true}
status:
  capacity: &offered {nvidia.com/gpu: 2}
  allocatable: *offered
---
---
apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: one, namespace: a, labels: null}
  spec:
    nodeName: n1
    containers:
    - resources:
        limits:
          nvidia.com/gpu: \"1\"
          cpu: 0.5
kind: List
";

fn objects() -> [Object; 3] {
    [
        a100_node("n1", 2),
        pod("a/one", "gpu=1"),
        Object(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "x"}, "spec": {"ports": []}}),
        ),
    ]
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_shape_and_encoding_gives_the_same_report() {
    let lines = objects().map(|object| object.0.to_string());
    let [node, pod, _] = objects().map(|mut object| {
        let kind = object.0.as_object_mut().unwrap().remove("kind").unwrap();
        format!(
            r#"{{"kind": "{}List", "apiVersion": "v1", "items": [{}]}}"#,
            kind.as_str().unwrap(),
            object.0
        )
    });
    for text in [
        dump(&objects()),
        lines.join("\n"),
        format!("[{}]", lines.join(",")),
        node + &pod,
        YAML.into(),
    ] {
        let with_mark = format!("\u{feff}\n{text}").into_bytes();
        for file in [
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
            with_mark,
            text.into_bytes(),
        ] {
            open(&file).unwrap().allocates(&[("a", 1.0), ("__idle__", 1.0)]);
        }
    }
}

#[test]
fn objects_that_straddle_the_readers_buffer_are_read_whole() {
    let padded = |index: usize| {
        pod(&format!("a/p{index}"), "gpu=1")
            .annotation("padding", &"é".repeat(index * index * 1001))
    };
    let objects: Vec<Object> = (0..30).map(padded).chain([a100_node("n1", 32)]).collect();
    snapshot(&objects).allocates(&[("a", 30.0), ("__idle__", 2.0)]);
}

#[track_caller]
fn fault(file: impl AsRef<[u8]>) -> String {
    open(file.as_ref()).err().expect("it was accepted").to_string()
}

#[test]
fn json_that_is_cut_anywhere_is_refused() {
    let whole = dump(&objects());
    for length in 1..whole.len() {
        assert_mentions(&fault(&whole[..length]), &["cut short"]);
    }
}

#[test]
fn a_yaml_list_that_is_cut_between_lines_is_refused() {
    let items = YAML.find("items:").unwrap();
    for (length, _) in YAML.trim_end().match_indices('\n').filter(|&(length, _)| length > items) {
        assert_mentions(&fault(&YAML[..length]), &["the dump again"]);
    }
    assert_mentions(&fault(YAML.replace("kind: List", "")), &["cut short"]);
}

#[test]
fn other_files_are_told_apart() {
    for (file, part) in [
        ("", "empty"),
        ("Name:               n1\nRoles:              <none>\n", "kubectl describe"),
        ("NAME   STATUS   ROLES\nn1     Ready    <none>\n", "-o json"),
        ("PK\x03\x04", "workbook"),
        ("Dear team,\nthe figures follow.", "not Kubernetes"),
        (r#"{"name": "package", "version": "1"}"#, "not Kubernetes"),
        ("{\"kind\": \"Node\",\n\"metadata\": {\"name\": }}", "line 2"),
    ] {
        assert_mentions(&fault(file), &[part]);
    }
    assert_mentions(&fault(dump(&[a100_node("n1", 1).offers("gpu=lots")])), &["line", "quantity"]);
}

#[test]
fn halves_of_a_dump_ask_for_the_rest() {
    assert_mentions(&fault(dump(&[pod("a/one", "gpu=1")])), &["no nodes", "kubectl get nodes"]);
    assert_mentions(
        &fault(dump(&[node("n1"), resource_claim("a/one", "gpu-0")])),
        &["kubectl get resourceslices"],
    );
    snapshot(&[a100_node("n1", 1)]).notes(&["no scheduled pods"]);
    snapshot(&[a100_node("n1", 1), pod("a/one", "gpu=1").on("n9")]).notes(&["n9", "not counted"]);
}

#[test]
fn deep_nesting_and_alias_bombs_do_no_harm() {
    assert_mentions(&fault(format!("kind: Node\nspec: {}", "[".repeat(100_000))), &["line"]);
    assert_mentions(&fault("[".repeat(100_000)), &["line"]);
    assert_mentions(&fault(r#"{"items":["#.repeat(100_000)), &["line"]);
    let level = |level: usize| {
        format!("a{}: &a{0} [{}]\n", level + 1, vec![format!("*a{level}"); 9].join(","))
    };
    assert_mentions(
        &fault(format!("kind: Node\na0: &a0 [x]\n{}", (0..12).map(level).collect::<String>())),
        &["alias"],
    );
}

#[test]
fn a_file_beyond_the_limit_is_refused_without_being_read_to_its_end() {
    let outcome = read_dump::<ReadError>(
        std::io::Read::chain(&b"["[..], std::io::repeat(b' ')),
        2 << 20,
        |_| Ok(()),
    );
    assert_mentions(&outcome.unwrap_err().to_string(), &["limit of 2 MiB"]);
}

#[test]
fn only_what_accounting_needs_is_kept() {
    let container = json!({"env": [{"name": "KEY", "value": "secret"}], "args": ["secret"], "resources": {"limits": resources("gpu=1")}});
    let pod = pod("a/one", "")
        .set("spec containers", json!([container]))
        .annotation("kubectl.kubernetes.io/last-applied-configuration", "secret");
    let node = a100_node("n1", 1)
        .set("spec providerID", "aws:///zone/i-1")
        .annotation("example.com/token", "secret");
    let mut kept = String::new();
    read_dump::<ReadError>(dump(&[node, pod]).as_bytes(), u64::MAX, |object| {
        kept += &serde_json::to_string(&object).unwrap();
        Ok(())
    })
    .unwrap();
    assert!(kept.contains("aws:///zone/i-1") && !kept.contains("secret"), "{kept}");
}
