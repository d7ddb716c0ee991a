//! Tests the dashboard as static files, on a web host that knows nothing of Slicebook.

use axum::Router;
use tower_http::services::ServeDir;

use crate::browser::Browser;
use crate::collector::listen;
use crate::program::*;

#[test]
fn under_a_sub_path_it_reports_on_a_dump_and_plans_without_asking_any_server() {
    let home = Home::new();
    home.run("site www/tools/gpu");
    home.run("site www/tools/gpu");
    home.refuses("site www", &["holds other files"]);
    let host = listen(Router::new().fallback_service(ServeDir::new(home.path("www"))));
    let browser = Browser::open(&format!("{}/tools/gpu/", host.trim_end_matches('/')));
    browser.sees("main", "See what your GPUs cost");
    browser.click("Plan");
    browser.click("Plan this fleet");
    browser.sees("main", "o cluster is open");
    browser.click("Report");
    browser.drop_files(&[home.path("cluster.json"), home.path("prices.csv")]);
    browser.sees(".breakdown", "search");
    assert_eq!(browser.table().last().unwrap(), "Total 4.00 $10.00 $7,300.00");
    browser.click("Plan");
    browser.sees("main", "ranker");
    browser.click("Report");
    browser.click("Close");
    browser.sees("main", "See what your GPUs cost");
    let fetched = browser.fetched();
    assert!(
        fetched.iter().all(|url| url.contains("/tools/gpu/") && !url.contains("/api/")),
        "{fetched:?}"
    );
}
