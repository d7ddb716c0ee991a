//! Tests signing in, through a real OpenID provider and with tokens.

use serde_json::json;

use crate::browser::Browser;
use crate::program::*;
use crate::two_team_fixture::*;

fn with_provider() -> (TwoTeamFixture, Process) {
    let own = free_port();
    let its = free_port();
    let home = Home::new();
    let mut node = home.program(
        "node",
        &format!(
            "{}/../tests/provider/provider.mjs {its} http://127.0.0.1:{own}/api/v1/callback",
            env!("CARGO_MANIFEST_DIR")
        ),
    );
    node.env("PATH", std::env::var_os("PATH").unwrap()).current_dir("/");
    let provider = home.start(node);
    sees(|| provider.log().into(), &["Listening"]);
    // As `localhost` it is another site than the server.
    let options = format!(
        "--public-url http://127.0.0.1:{own} --oidc-issuer http://localhost:{its} --oidc-client-id slicebook --oidc-client-secret synthetic-secret \
         --oidc-role finance=admin --oidc-role searchers=viewer:owner=search"
    );
    (TwoTeamFixture::with(own, &options), provider)
}

fn signed_in(fixture: &TwoTeamFixture, account: &str) -> Browser {
    let browser = Browser::open(&format!("{}?month=2026-10&group_by=owner", fixture.server.url));
    browser.click("Continue with your organization's account");
    browser.click(account);
    eventually(|| {
        browser.url().starts_with(&fixture.server.url).then_some(()).ok_or(browser.url())
    });
    browser.watch();
    browser
}

#[test]
fn groups_give_roles() {
    let (fixture, _provider) = with_provider();
    let admin = signed_in(&fixture, "finance");
    admin.sees(".breakdown", MARKER);
    assert!(admin.url().contains("group_by=owner"));
    admin.click("Settings");
    admin.click("Access");
    admin.click("New token");
    admin.fill("[name=name]", "A script");
    admin.fill("[name=filter]", "namespace = shop");
    admin.click("Make the token");
    assert_eq!(fixture.call("GET", "report", &admin.value("[name=secret]"), "").status(), 200);
    admin.sees("[aria-label=Changes] tr", "finance@example.com");
    drop(admin);

    let viewer = signed_in(&fixture, "searchers");
    assert_eq!(viewer.table(), ["search 100.0% 1,488.00 $3,720.00", "Total 1,488.00 $3,720.00"]);
    assert_eq!(
        viewer.texts(".page-header nav a:not([hidden])"),
        ["Report", "Efficiency", "Month end", "Plan"]
    );
    assert_eq!(viewer.texts(".headline h2"), ["Your part of the fleet"]);
    viewer.click("Account");
    viewer.click("Sign out");
    viewer.sees("h2", "Sign in");
    viewer.watch();
    drop(viewer);

    signed_in(&fixture, "outsiders").sees("h1", "You have no access");
}

#[test]
fn a_callback_counts_only_in_the_browser_that_began_it() {
    let (fixture, _provider) = with_provider();
    let begun = fixture.server.request("api/v1/sign-in", &[], None);
    assert_mentions(
        begun.headers()["location"].to_str().unwrap(),
        &["code_challenge_method=S256", "nonce=", "groups"],
    );
    let cookie = begun.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    for headers in [&[][..], &[("cookie", cookie)]] {
        let reply = fixture.server.request("api/v1/callback?code=any&state=another", headers, None);
        assert!(reply.status() == 400 && !reply.headers().contains_key("set-cookie"));
    }
    assert_mentions(&fixture.server.process.log(), &["not begun in this browser"]);
    fixture.home.refuses(
        "serve --public-url https://a.example --oidc-issuer http://id.example --oidc-client-id a --oidc-role a=admin",
        &["must be https"],
    );
}

#[test]
fn a_session_ends_with_its_token_or_when_it_signs_out_and_takes_no_forged_change() {
    let fixture = TwoTeamFixture::new();
    let token = fixture.token("--admin");
    let begin = || {
        let reply = fixture.server.request(
            "api/v1/session",
            &[("origin", &fixture.origin().replace("http", "https"))],
            Some(&token),
        );
        let cookie = reply.headers()["set-cookie"].to_str().unwrap();
        assert!(
            cookie.ends_with("HttpOnly; SameSite=Strict; Secure; Max-Age=43200")
                && !cookie.contains(&token)
        );
        cookie.split(';').next().unwrap().to_owned()
    };
    let status = |method, path: &str, cookie: &str, origin: Option<&str>| {
        let headers: Vec<_> = origin
            .map(|origin| ("origin", origin))
            .into_iter()
            .chain([("cookie", cookie)])
            .collect();
        call(
            method,
            &format!("{}api/v1/{path}", fixture.server.url),
            &headers,
            json!({"split": "aws"}).to_string().as_bytes(),
        )
        .status()
    };
    let [first, second] = [begin(), begin()];
    assert_eq!(
        [None, Some("http://site.example"), Some(fixture.origin())]
            .map(|origin| status("POST", "prices", &first, origin)),
        [403, 403, 204]
    );
    status("DELETE", "session", &first, Some(fixture.origin()));
    assert_eq!([&first, &second].map(|cookie| status("GET", "report", cookie, None)), [401, 200]);
    fixture.home.run(&format!("token revoke {}", fixture.get("tokens")[0]["id"].as_str().unwrap()));
    assert_eq!(status("GET", "report", &second, None), 401);
    assert_mentions(
        &fixture.get("changes").to_string(),
        &["Set the price split to weights:9/0.9/0.1", "Revoked the token", "The command line"],
    );
}

#[test]
fn on_loopback_the_first_admins_token_signs_its_maker_in_and_others_out() {
    let home = Home::new();
    let server = home.serve("cluster.json");
    server.request(
        "api/v1/report",
        &[("referer", "https://site.example/"), ("sec-fetch-site", "cross-site")],
        None,
    );
    let make = |role: &str| {
        server.request(
            "api/v1/tokens",
            &[],
            Some(&format!(r#"{{"name": "Mine", "role": {role}}}"#)),
        )
    };
    assert_mentions(make(r#"{"kind": "viewer", "filter": " "}"#).body(), &["filter is empty"]);
    assert_mentions(make(r#"{"kind": "viewer"}"#).body(), &["admin's token first"]);
    let made = make(r#"{"kind": "admin"}"#);
    let cookie =
        ("cookie", made.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap());
    let callers = [&[][..], &[cookie], &[cookie, ("authorization", "Bearer of-a-proxy")]];
    assert_eq!(
        callers.map(|headers| server.request("api/v1/report", headers, None).status()),
        [401, 200, 200]
    );
}

#[test]
fn on_loopback_leaving_out_a_confined_token_makes_nobody_an_admin() {
    let home = Home::new();
    home.run(&format!("import cluster.json {ONE_DAY}"));
    let server = home.serve("");
    home.run("token create --cluster lab");
    assert_eq!(server.request("api/v1/prices", &[], None).status(), 200);
    let token = home.run("token create --viewer --filter namespace=shop");
    let confined = [("authorization", &*format!("Bearer {}", token.trim()))];
    assert_eq!(
        [&confined[..], &[]].map(|headers| server.request("api/v1/prices", headers, None).status()),
        [403, 401]
    );
    assert_mentions(&server.process.log(), &["Sign in with this token"]);
}

#[test]
fn it_works_under_the_path_of_its_public_url() {
    let port = free_port();
    let fixture =
        TwoTeamFixture::with(port, &format!("--public-url http://127.0.0.1:{port}/tools/costs"));
    let browser = fixture.browser(ADMIN, "tools/costs/?month=2026-10");
    browser.click("Share");
    browser.click("Make the link");
    let url = browser.value("[name=secret]");
    assert!(url.contains("/tools/costs/s/") && request(&url, &[], None).status() == 200);
}

crate::also_on_postgres!(
    a_session_ends_with_its_token_or_when_it_signs_out_and_takes_no_forged_change,
);
