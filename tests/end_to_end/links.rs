//! Tests shared links: what they show, to whom, and for how long.

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::collector::count_in;
use crate::program::*;
use crate::two_team_fixture::*;

const OF_SEARCH: &str = "month=2026-10&filter=label:team=search";

#[test]
fn a_teams_link_receives_no_byte_of_another_team() {
    let fixture = TwoTeamFixture::new();
    fixture.post("closings?month=2026-09", Value::Null);
    fixture.post(
        "prices",
        json!({"set": {"instance_type": "box", "gpu_hourly": "3", "from": "2026-09-15"}}),
    );
    fixture.post(
        "prices",
        json!({"set": {"instance_type": "box", "gpu_hourly": "2.5", "from": "2026-10-01"}}),
    );
    let subjects = [
        json!({"report": format!("{OF_SEARCH}&group_by=namespace,pod,node,label:team&compare&bin=day")}),
        json!({"report": format!("{OF_SEARCH}&group_by=workload,label:zzmarkes&share_idle&compare")}),
        json!({"report": format!("month=2026-10&filter=namespace not in ({MARKER}, __idle__)&group_by=owner")}),
        json!({"report": "range=now&filter=owner=search&group_by=gpu_model"}),
        json!({"efficiency": format!("{OF_SEARCH}&group_by=pod")}),
        json!({"statement": "month=2026-10&team=search"}),
        json!({"statement": "month=2026-09&team=search"}),
    ];
    let links = subjects.iter().flat_map(|subject| {
        [false, true].map(|is_live| fixture.link(json!({"subject": subject, "is_live": is_live})))
    });
    let of_all = fixture.post("statement-links", json!({"query": "month=2026-10"}));
    let [theirs, ours] = [MARKER, "search"].map(|team| {
        of_all
            .as_array()
            .unwrap()
            .iter()
            .find(|link| link["title"].as_str().unwrap().starts_with(team))
            .unwrap()["url"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    assert_mentions(request(&theirs, &[], None).body(), &[MARKER, "1,860.00"]);
    for url in links.chain([ours]) {
        let page = request(&url, &[], None);
        assert!(
            page.status() == 200 && page.body().contains('$') && !page.body().contains("<script")
        );
        assert_eq!(
            ["referrer-policy", "cache-control"].map(|name| page.headers()[name].to_str().unwrap()),
            ["no-referrer", "no-store"]
        );
        assert_discloses_nothing(&page);
        for ending in ["?filter=&group_by=namespace&range=all".into(), format!("?team={MARKER}")] {
            assert_eq!(request(&format!("{url}{ending}"), &[], None).body(), page.body());
        }
        assert_discloses_nothing(&request(&format!("{url}/report.csv"), &[], None));
    }
}

#[test]
fn unknown_expired_and_revoked_links_look_alike_and_no_secret_is_kept() {
    let fixture = TwoTeamFixture::new();
    let [expired, revoked, busy, quiet] = ["expired", "revoked", "busy", "calm"].map(|title| {
        fixture.post("links", json!({"subject": {"report": OF_SEARCH}, "title": title}))
    });
    let database = fixture.home.path(".local/share/slicebook/slicebook.db");
    count_in(
        &fixture.home.database(),
        "UPDATE links SET expires = created WHERE title = 'expired' RETURNING 1",
    );
    fixture.delete(&format!("links/{}", revoked["id"].as_str().unwrap()));
    let visit = |url: &str| {
        let mut reply = request(url, &[], None);
        reply.headers_mut().remove("date");
        (reply.status().as_u16(), format!("{reply:?}"))
    };
    let url = |link: &Value| link["url"].as_str().unwrap().to_owned();
    let unknown = visit(&format!("{}s/unknown", fixture.server.url));
    assert_eq!(unknown.0, 404);
    assert_eq!([visit(&url(&expired)), visit(&url(&revoked))], [unknown.clone(), unknown]);
    assert_eq!(visit(&format!("{}s/", fixture.server.url)).0, 404);
    assert!((0..2000).any(|_| visit(&url(&busy)).0 == 429));
    assert_eq!(visit(&url(&quiet)).0, 200);

    let secret = url(&quiet).rsplit('/').next().unwrap().to_owned();
    let files = [database.clone(), database.with_extension("db-wal")]
        .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
    let kept = [
        files.concat(),
        fixture.server.process.log(),
        fixture.get("links").to_string(),
        fixture.get("changes").to_string(),
    ];
    assert!(secret.len() == 24 && kept.iter().all(|text| !text.contains(&secret)));
    assert_mentions(&kept[2], &[r#""has_expired":true"#]);
    assert_mentions(
        &kept[3],
        &[
            "Revoked the link",
            "Made the frozen link",
            "The token in the server's options",
            "Loaded a price file",
        ],
    );
}

#[test]
fn a_frozen_link_outlasts_new_prices_and_a_restart_a_live_one_moves_and_a_revoked_one_is_gone() {
    let mut fixture = TwoTeamFixture::new();
    let sharer = fixture.browser(ADMIN, &format!("?{OF_SEARCH}&group_by=workload"));
    let [frozen, live] = [("Frozen", "<b>October</b>"), ("Live", "Moving")].map(|(row, title)| {
        sharer.sees(".headline", "$3,720.00");
        sharer.click("Share");
        sharer.fill("[name=title]", &format!("{title}\t{row}"));
        let preview = || sharer.run("return document.querySelector('iframe').srcdoc", &[]);
        sees(preview, &[title.trim_start_matches("<b>").trim_end_matches("</b>"), &row[..4]]);
        sharer.click("Make the link");
        let url = sharer.value("[name=secret]");
        assert_eq!(preview(), *request(&url, &[], None).body());
        sharer.click_on("dialog button", "Close");
        url
    });
    fixture.post("prices", json!({"set": {"instance_type": "box", "gpu_hourly": "5"}}));
    fixture.restart();

    let recipient = Browser::on_a_phone(&frozen);
    recipient.sees("h1", "<b>October</b>");
    assert_eq!(recipient.table(), ["ranker 1,488.00 $3,720.00", "Total 1,488.00 $3,720.00"]);
    recipient.sees(".plot .bar", "");
    assert_eq!(recipient.run("return [getComputedStyle(document.querySelector('.card')).borderRadius, document.documentElement.scrollWidth]", &[]), json!(["10px", 375]));
    assert_eq!(recipient.fetched(), [""; 0]);
    recipient.click("Download as CSV");
    assert_mentions(&recipient.downloaded("gpu-cost.csv"), &["ranker,1488,3720,0,USD"]);
    recipient.visit(&live);
    recipient.sees(".headline", "$7,440.00");

    sharer.click("Settings");
    sharer.click("Access");
    sharer.click("Revoke Moving");
    sharer.click("Revoke it");
    sharer.sees("[aria-label=Changes]", "Revoked the link");
    recipient.reload();
    recipient.sees("h1", "This link does not work");
}

#[test]
fn a_report_is_saved_and_downloaded_and_a_plan_is_shared() {
    let home = Home::new();
    let server = home.serve("cluster.json --prices prices.csv");
    let browser = Browser::open(&server.url);
    browser.sees(".breakdown", "search");
    browser.click("Saved reports");
    browser.fill("[name=name]", "By team");
    browser.click_on("form button", "Save");
    browser.click_on(".breakdown a", "search");
    browser.click("By team (changed)");
    browser.click_on("a.option", "By team");
    browser.sees(".breakdown", HOSTILE);
    browser.click("Export");
    browser.click("HTML, with the chart");
    let file = home.write("report.html", browser.downloaded("gpu-cost-run-rate.html"));

    browser.click("Plan");
    browser.click("Share");
    browser.click("Make the link");
    let shared = browser.value("[name=secret]");
    browser.visit(&shared);
    browser.sees(".outcome", "$7,300.00");

    // An edit outlasts a reload on another page, and the plan then stands beside the shared one.
    browser.visit(&format!("{}?page=plan", server.url));
    browser.sees(".outcome", "Everything fits");
    let unedited = eventually(|| {
        Some(browser.url()).filter(|url| url.contains("#v")).ok_or("no link yet".into())
    });
    browser.click("Node types");
    browser.fill("td input", &format!("{}2{ENTER}", '\u{e003}'));
    browser.sees(".outcome", "$14,600.00");
    eventually(|| {
        (browser.url() != unedited).then_some(()).ok_or("the edit is not in the link".into())
    });
    browser.visit(&server.url);
    browser.click("Plan");
    browser.sees(".outcome", "$14,600.00");
    browser.click("Compare");
    browser.fill("[name=link]", &format!("{shared}{ENTER}"));
    browser.sees("dialog tr", "+$7,300.00 (+100.0%)");
    browser.visit(&format!("file://{}", file.display()));
    browser.sees(".plot .bar", "");
    browser.sees(".breakdown", HOSTILE);
}

crate::also_on_postgres!(
    a_frozen_link_outlasts_new_prices_and_a_restart_a_live_one_moves_and_a_revoked_one_is_gone,
    a_report_is_saved_and_downloaded_and_a_plan_is_shared,
);
