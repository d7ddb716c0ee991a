//! Tests the planner on the command line and in Chromium.

use serde_json::{Value, json};

use crate::browser::*;
use crate::program::*;

const SHEETS: &str = "--workloads workloads.csv --offers offers.csv";
const RIGHT: &str = "\u{e014}";
const DELETE: &str = "\u{e017}";
const UNDO: &str = "\u{e009}z";

fn home() -> Home {
    let home = Home::new();
    home.write(
        "workloads.csv",
        "name,team,replicas,gpu_memory_gib,compute\napi,search,3,8,0.1\nocr,vision,1,30,0.5\nhuge,lab,1,200,",
    );
    home.write("offers.csv", "name,gpu_model,gpus,node_hourly\none,a100 80gb,1,3");
    home
}

#[test]
fn sheets_are_planned_in_each_format() {
    let home = home();
    let plan: Value =
        serde_json::from_str(&home.run(&format!("plan {SHEETS} --format json"))).unwrap();
    assert_eq!(
        [&plan["cost_per_hour"], &plan["lower_bound_per_hour"], &plan["optimal"]],
        [&json!(3.0), &json!(3.0), &json!(true)]
    );
    assert_eq!(
        plan["nodes"][0]["gpus"][0][0],
        json!({"profile": "4g.40gb", "start": 0, "workload": "ocr"})
    );
    assert_eq!(plan["unplaced"][0]["workload"], "huge");
    assert!(
        home.run(&format!("plan {SHEETS} --strategy none"))
            .contains("4 nodes, 4 GPUs, $8,760.00 a month")
    );
    assert!(
        home.run(&format!("plan {SHEETS} --format mig-parted"))
            .contains(r#"mig-devices: {"1g.10gb": 3, "4g.40gb": 1}"#)
    );
    home.refuses("plan --workloads workloads.csv", &["--offers"]);
    home.refuses(
        "plan --workloads offers.csv --offers offers.csv",
        &["offers.csv", "no column `gpus`"],
    );
}

#[test]
fn a_cluster_is_planned_alike_from_its_files_the_database_and_a_server() {
    let home = home();
    home.write("measured.csv", "name,replicas,gpu_memory_gib\nlab/notebook,1,5");
    let options = "--workloads measured.csv --format json";
    let of_files = home.run(&format!("plan cluster.json --prices prices.csv {ONE_DAY} {options}"));
    assert!(of_files.contains("shop/ranker"));
    home.run(&format!(
        "import cluster.json --prices prices.csv {ONE_DAY} --database sqlite://costs.db"
    ));
    assert_eq!(home.run(&format!("plan --database sqlite://costs.db {options}")), of_files);
    let server = home.serve("--database sqlite://costs.db");
    assert_eq!(home.run(&format!("plan --server {} {options}", server.url)), of_files);
}

fn figures(browser: &Browser) -> Vec<String> {
    browser.texts(".outcome, .summary tr, .unplaced")
}

#[test]
fn with_the_server_stopped_a_plan_is_edited_solved_and_exported_and_its_link_opens_elsewhere() {
    let home = home();
    let server = home.serve(DEMO);
    let browser = Browser::open(&format!("{}?page=plan", server.url));
    browser.sees(".best-plan", "saves $");
    browser.sees(".outcome", "1 workload does not fit");
    eventually(|| {
        browser.url().contains("#v2.").then_some(()).ok_or("the worker has not started".into())
    });
    drop(server);

    browser.fill(".find-input", "mig-serving");
    browser.click("mig-serving-01 GPU 0");
    browser.click("Clear");
    browser.click("Apply to pool");
    browser.sees(".outcome", "do not fit");
    for _ in 0..2 {
        browser.click("Undo");
    }
    browser.sees(".outcome", "1 workload does not fit");
    browser.click("Workloads");
    browser.fill("[aria-label='Find workloads']", "ranker");
    browser.click("If smaller: search/ranker #1");
    browser.click("Assume 1g.10gb");
    browser.click("Find the cheapest fleet");
    browser.sees(".verdict", "MIG helps");
    let solved = browser.texts(".mixed .figure");
    browser.click("Use this plan: MIG mixed");
    browser.sees(".outcome", "−$");
    assert_eq!(browser.texts(".outcome .figure"), solved);
    browser.click("Replay");
    browser.sees(".plot rect.bar", "");
    browser.click("Over time");
    browser.sees(".over-time", "The cheapest mixed layout for each one's peak");
    browser.click("Ways to share");
    browser.sees(".sharing-methods", "Recommended");
    browser.click("Export");
    browser.sees(".export", "drain --ignore-daemonsets --delete-emptydir-data");
    browser.click("configmap.yaml");
    assert!(browser.downloaded("configmap.yaml").contains("kind: ConfigMap"));
    browser.run("navigator.clipboard.writeText = async text => { window.copied = text }", &[]);
    browser.click("Copy link");
    browser.sees(".status", "Link copied");

    let link = browser.run("return copied", &[]);
    let other_server = home.serve("");
    let fresh = Browser::open(&format!(
        "{}?{}",
        other_server.url,
        link.as_str().unwrap().split_once('?').unwrap().1
    ));
    fresh.sees(".outcome", "−$");
    assert_eq!(figures(&fresh), figures(&browser)[..figures(&fresh).len()]);
}

fn from_sheets(home: &Home) -> (Server, Browser) {
    let server = home.serve("");
    let browser = Browser::open(&format!("{}?page=plan", server.url));
    browser.drop_files(&[home.path("workloads.csv"), home.path("offers.csv")]);
    browser.sees(".outcome", "not fit");
    (server, browser)
}

#[test]
fn instances_are_added_moved_and_removed_by_mouse_and_keyboard_and_an_illegal_place_says_why() {
    let (_server, browser) = from_sheets(&home());
    browser.click("Node types");
    browser.fill("input[type=number]", &format!("1{ENTER}"));
    browser.click("Layout");
    browser.click("GPU 0");
    browser.click("Add 2g.20gb at 0");
    browser.click("Add 4g.40gb at 0");
    browser.sees(".editor [role=alert]", "would overlap the 2g.20gb at 0");
    browser.run("document.querySelector('.instance').focus()", &[]);
    browser.press(RIGHT);
    browser.sees(".instance:focus[data-start='2']", "2g.20gb");

    let drag = "const [from, to] = ['.instance', '.memory'].map(selector => document.querySelector(selector));
        const at = (element, part) => ({bubbles: true, cancelable: true, dataTransfer: new DataTransfer(),
            clientX: element.getBoundingClientRect().left + element.offsetWidth * part});
        from.dispatchEvent(new DragEvent('dragstart', at(from, 0.1)));
        to.dispatchEvent(new DragEvent('drop', at(to, arguments[0])))";
    browser.run(drag, &[json!(0.8)]);
    browser.sees(".editor [role=alert]", "can start only at 0, 2, 4");
    browser.run(drag, &[json!(0.55)]);
    browser.sees(".instance[data-start='4']", "api");
    browser.click("Add 4g.40gb at 0");
    browser.sees(".summary", "vision");
    browser.run("document.querySelector('.instance').focus()", &[]);
    browser.press(DELETE);
    browser.sees(".unplaced", "ocr");
    browser.press(UNDO);
    browser.sees(".instance", "ocr");
    browser.click("Redo");
    browser.sees(".unplaced", "ocr");
}

#[test]
fn a_saved_scenario_opens_again_and_stands_beside_another() {
    let home = home();
    let (server, browser) = from_sheets(&home);
    browser.sees(".verdict", "MIG helps");
    browser.sees(".mixed", "Optimal");
    browser.click("Use this plan: Whole GPUs");
    browser.sees(".outcome", "$8,760.00");
    browser.click("Save");
    let saved = home.write("plan.slicebook.json", browser.downloaded("plan.slicebook.json"));
    browser.click("Use this plan: MIG mixed");
    browser.sees(".outcome", "$2,190.00");
    browser.click("Compare");
    browser.choose("dialog input[type=file]", std::slice::from_ref(&saved));
    browser.sees("dialog tr", "−$6,570.00 (−75.0%)");
    assert!(home.run("plan --scenario plan.slicebook.json").contains("$2,190.00"));

    browser.visit(&server.url);
    browser.drop_files(&[saved]);
    browser.sees(".outcome", "$8,760.00");
    browser.visit(&format!("{}?page=plan#v1.cut", server.url));
    browser.sees("[role=alert]", "damaged or cut short");
}

#[test]
fn an_empty_table_is_filled_by_hand() {
    let server = Home::new().serve("");
    let browser = Browser::open(&format!("{}?page=plan", server.url));
    browser.click("Start empty");
    browser.click("Add a node type");
    browser.fill("[name=name]", "box");
    browser.fill("[name=node_hourly]", &format!("-1{ENTER}"));
    browser.sees("dialog [role=alert]", "must be from 0");
    browser.fill("[name=node_hourly]", &format!("10{ENTER}"));
    browser.click("Workloads");
    browser.click("Add a workload");
    browser.fill("[name=name]", HOSTILE);
    browser.fill("[name=replicas]", &format!("57{ENTER}"));
    browser.sees("tbody", HOSTILE);
    browser.click("Find the cheapest fleet");
    browser.sees(".mixed", "2 nodes");
}
