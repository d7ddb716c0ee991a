//! Tests a plan's inputs and outputs: sheets, links, files and exports.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slicebook_planner::*;
use slicebook_test_kit::{a100_node, pod};

use crate::plan_solver::{ONE_GPU, planned, sheets};
use crate::plan_survey::survey;
use crate::scenario::{assert_mentions, snapshot};

fn example() -> Scenario {
    planned(
        &sheets(
            "two,A100-80GB,2,64,512,6,",
            "name,replicas,gpu_memory_gib,compute\napi,2,30.5,0.25\nllm,1,70,",
        ),
        MigStrategy::Mixed,
    )
}

#[test]
fn a_workload_sheet_reads_as_people_save_it() {
    let european = "Our models;;;\r\n\r\nName;Replicas;GPU memory GiB;Compute\r\napi;2;30,5;25%\r\n;;;\r\nllm;1;70;\r\nTotal;3;100,5;\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{european}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(SheetKind::of(&utf16), SheetKind::Workloads);
    assert_eq!(
        Scenario::default().with_sheet(SheetKind::Workloads, &utf16).unwrap().workloads,
        example().workloads
    );
}

#[test]
fn a_bad_sheet_is_refused_with_its_line_and_cause() {
    use SheetKind::*;
    for (kind, sheet, parts) in [
        (Workloads, "name,replicas\nx,-1", ["line 2", "from 0"]),
        (Workloads, "name,replicas\nx,99999999999", ["line 2", "100,000"]),
        (Workloads, "name,replicas\nx,2.5", ["line 2", "whole number"]),
        (Workloads, "name,replicas\nx,1.000", ["line 2", "decimal or thousands"]),
        (Workloads, "name,replicas\nx,60000\ny,60000", ["at most", "100,000"]),
        (Workloads, "name,replicas\nx,1\nx,2", ["line 3", "repeats"]),
        (Workloads, "name,replicas,compute\nx,1,30", ["line 2", "from 0 to 1"]),
        (Workloads, "name,replicas,gpu_memory_gb\nx,1,30", ["gpu_memory_gb", "`gpu_memory_gib`"]),
        (Workloads, "name,cpu\nx,1", ["line 2", "replicas"]),
        (Offers, "name,gpu_model,gpus,node_hourly\nx,Z900,8,1", ["line 2", "not known"]),
        (Offers, "name,gpu_model,gpus,node_hourly\nx,a100,8,1", ["A100-40GB", "A100-80GB"]),
        (Offers, "name,gpu_model,gpus,node_hourly\nx,L4,0,1", ["line 2", "above 0"]),
        (Offers, "name,gpu_model,gpus\nx,L4,1", ["line 2", "node_hourly"]),
        (Throughput, "workload,profile,rate\napi,1g.10g,5", ["line 2", "`1g.10gb`"]),
    ] {
        assert_mentions(&example().with_sheet(kind, sheet.as_bytes()).unwrap_err().0, &parts);
    }
}

#[test]
fn cells_read_back_the_same() {
    let scenario = survey(
        &snapshot(&[
            a100_node("n1", 1).offers("memory=1000000Ki cpu=7910m"),
            pod("a/one", "gpu=1 memory=333Mi"),
        ]),
        "",
    );
    let again =
        scenario.edited(PlanEdit::SetWorkload(Some(0), scenario.workloads[0].cells())).unwrap();
    assert_eq!(
        again.edited(PlanEdit::SetType(Some(0), scenario.plan.types[0].cells())).unwrap(),
        scenario
    );
}

#[test]
fn a_link_and_a_file_hold_the_whole_scenario() {
    let demo = crate::scenario::Scenario {
        cost_model: slicebook_demo::cost_model(crate::scenario::now()),
        findings: None,
        scope: Default::default(),
    };
    for scenario in
        [example(), planned(&survey(&demo, "range=7d&percentile=95"), MigStrategy::Single)]
    {
        assert_eq!(Scenario::from_link(&scenario.to_link().unwrap()).unwrap(), scenario);
        assert_eq!(
            Scenario::from_file(format!("\u{feff}{}", scenario.to_file()).as_bytes()).unwrap(),
            scenario
        );
    }
}

#[test]
fn a_file_of_format_1_opens() {
    let kind = json!({"name": "one", "model": "A30", "gpus": 1, "cpu_milli": 8000, "ram_mib": null, "hourly": "2", "gpu_part": "0.95", "max_nodes": null,
        "speed": 1000000, "billing": "rented", "cluster": null, "capacity_type": "on-demand", "karpenter_pool": null});
    let node = json!({"name": "n", "kind": 0, "strategy": "mixed", "cards": [[{"profile": "2g.12gb", "start": 2, "workload": 0}]]});
    let scenario = json!({"currency": "EUR", "workloads": [{"name": "api", "team": "x", "replicas": 1, "gpu_mib": 9000}], "plan": {"types": [kind], "nodes": [node]}});
    let opened = Scenario::from_file(
        json!({"slicebook_scenario": 1, "scenario": scenario}).to_string().as_bytes(),
    )
    .unwrap();
    assert_eq!(opened.comparison().charges[0].after, "€693.50");
}

#[test]
fn damaged_and_oversized_links_are_refused() {
    let link = example().to_link().unwrap();
    for length in 0..link.len() {
        assert_mentions(
            &Scenario::from_link(&link[..length]).unwrap_err().0,
            &["damaged or cut short"],
        )
    }
    assert_mentions(&Scenario::from_link(&link.replacen("v2", "v3", 1)).unwrap_err().0, &["newer"]);
    assert_mentions(
        &Scenario::from_link(&link.repeat(10_000)).unwrap_err().0,
        &["longer than the limit"],
    );
    let bomb = Scenario { remarks: vec![" ".repeat(SCENARIO_BYTES_MAX)], ..Scenario::default() }
        .to_link()
        .unwrap();
    assert_mentions(&Scenario::from_link(&bomb).unwrap_err().0, &["64 MiB"]);
}

#[test]
fn no_number_in_a_file_can_make_the_planner_fail() {
    let objects = [
        a100_node("n1", 2).nvidia("gpu.replicas=2").offers("gpu=4"),
        crate::shares::mixed(slicebook_test_kit::A100_80, 1, "mig-3g.40gb=2")
            .set("metadata name", "n2")
            .uid("2"),
    ];
    let pods = [pod("a/one", "gpu=1 cpu=1"), pod("a/two", "mig-3g.40gb=1").on("n2")];
    let file = survey(&crate::scenario::day(&[objects, pods].concat()), "").to_file();
    let numbers = file.match_indices(|c: char| c.is_ascii_digit()).map(|(index, _)| index);
    for start in numbers.filter(|&index| b":[,".contains(&file.as_bytes()[index - 1])) {
        let end = start + file[start..].find(|c: char| !c.is_ascii_digit()).unwrap();
        for number in ["0", "7", "999", "4294967295", "18446744073709551615"] {
            let Ok(scenario) =
                Scenario::from_file([&file[..start], number, &file[end..]].concat().as_bytes())
            else {
                continue;
            };
            _ = (
                scenario.comparison(),
                scenario.replay(),
                scenario.scaling_options(),
                scenario.export(),
                scenario.compare_sharing(),
            );
            assert_eq!(solve(&scenario, MigStrategy::Mixed, SearchEffort::BRIEF).err(), None);
        }
    }
}

fn exported(scenario: &Scenario) -> BTreeMap<String, String> {
    scenario.export().files.into_iter().map(|file| (file.name, file.text)).collect()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

#[test]
fn the_export_covers_every_gpu_and_gives_each_workload_its_request() {
    let files = exported(&example());
    let config = yaml(&files["mig-parted.yaml"]);
    let (name, entries) = config["mig-configs"].as_object().unwrap().iter().next_back().unwrap();
    assert_eq!(
        *entries,
        json!([{"devices": [0], "mig-enabled": false}, {"devices": [1], "mig-enabled": true, "mig-devices": {"3g.40gb": 2}}])
    );
    assert_eq!(
        yaml(yaml(&files["configmap.yaml"])["data"]["config.yaml"].as_str().unwrap()),
        config
    );
    assert_mentions(&files["labels.txt"], &[&format!("nvidia.com/mig.config={name}")]);
    assert_eq!(
        yaml(&files["requests.yaml"])[0],
        json!({"workload": "api", "replicas": 2, "resources": {"limits": {"nvidia.com/mig-3g.40gb": 1}}})
    );
}

#[test]
fn a_selector_tells_apart_devices_that_have_one_resource_name() {
    let scenario = sheets(
        &format!("{ONE_GPU}\nsmall,T4,1,8,64,0.5,"),
        "name,replicas,gpu_memory_gib\napi,7,9\nllm,1,70\nbot,1,12",
    );
    let files = exported(&planned(&scenario, MigStrategy::Single));
    for (index, devices) in ["A100-80GB-1g.10gb", "A100-80GB", "T4"].into_iter().enumerate() {
        assert_eq!(
            yaml(&files["requests.yaml"])[index]["nodeSelector"],
            json!({"gpu-devices": devices})
        );
        assert_mentions(&files["steps.txt"], &[&format!("gpu-devices={devices}")]);
    }
}

#[test]
fn names_stay_text_in_yaml_and_in_shell_lines() {
    let name = "x'; $(echo y) \"\n- z: {#";
    let node = a100_node("n", 1)
        .set("metadata name", name)
        .set("metadata labels karpenter.sh/nodepool", name);
    let scenario = survey(&snapshot(&[node, pod("a/p", "gpu=1").on(name).owner("Job", name)]), "");
    let halves = GpuEdit::Add { profile: 3, start: 0 };
    let smaller = scenario.with_sheet(
        SheetKind::Workloads,
        format!(
            "name,replicas,gpu_memory_gib,compute\n\"a/{}\",1,8,0.1",
            name.replace('"', "\"\"")
        )
        .as_bytes(),
    );
    let files = exported(
        &smaller.unwrap().edited(PlanEdit::Gpu { node: 0, gpu: 0, edit: halves }).unwrap(),
    );
    let on_one_line = name.replace('\n', " ");
    assert_eq!(yaml(&files["requests.yaml"])[0]["workload"], format!("a/{on_one_line}"));
    assert!(
        yaml(&files["karpenter.yaml"])["metadata"]["name"]
            .as_str()
            .unwrap()
            .starts_with(&on_one_line)
    );
    // The shell itself says which words the commands would get.
    let script = format!(
        "kubectl() {{ printf '%s\\n' \"$@\"; }}\nyes | {{\n{}{}}}",
        files["labels.txt"], files["steps.txt"]
    );
    let output = std::process::Command::new("sh").args(["-ec", &script]).output().unwrap();
    assert!(output.status.success());
    assert_eq!(
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .filter(|word| *word == on_one_line)
            .count(),
        5
    );
}
