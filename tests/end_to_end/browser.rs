//! Drives Chromium through chromedriver. Every step waits for the page to be ready for it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use fantoccini::elements::Element;
use fantoccini::error::CmdError;
use fantoccini::wd::Capabilities;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::program::{Process, eventually, free_port};

pub const ENTER: &str = "\u{e007}";
/// Control-A, and Control let go. A box whose number is always in force cannot be cleared.
pub const SELECT_ALL: &str = "\u{e009}a\u{e000}";
pub const ESCAPE: &str = "\u{e00c}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";

/// Finds the first visible element that matches a selector and holds a text, once nothing is
/// loading.
const FIND: &str = "const [selector, text] = arguments;
    if (document.querySelector('[aria-busy=true]')) return null;
    const all = [...document.querySelectorAll(selector)];
    const found = all.filter(each => each.index || each.checkVisibility());
    const name = each => each.matches('button') && each.ariaLabel || each.textContent.trim();
    const match = found.find(each => name(each) === text)
        ?? found.find(each => name(each).includes(text));
    match?.scrollIntoView({block: 'center'});
    return match ?? null";
const WATCH: &str = "window.faults = [];
    console.error = message => faults.push(message);
    addEventListener('error', event => faults.push(event.message));
    addEventListener('securitypolicyviolation', event => faults.push(event.violatedDirective));";

pub struct Browser {
    runtime: Runtime,
    client: Client,
    downloads: TempDir,
    _driver: Process,
}

/// Not on port 0, with which it takes a free port of IPv6 and fails if the same one of IPv4 is in
/// use.
fn start_driver() -> Result<(Process, u16), String> {
    let port = free_port();
    let driver =
        Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::piped()).spawn();
    let mut driver = Process {
        child: driver.expect("chromedriver is missing. tests/run installs it"),
        log: None,
    };
    let mut lines =
        BufReader::new(driver.child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let has_started = lines.any(|line| line.contains("started successfully"));
    if has_started {
        Ok((driver, port))
    } else {
        Err(format!("chromedriver did not start on port {port}"))
    }
}

impl Browser {
    pub fn open(url: &str) -> Browser {
        Browser::with_options(url, json!({}))
    }

    pub fn on_a_phone(url: &str) -> Browser {
        Browser::with_options(
            url,
            json!({"mobileEmulation": {"deviceMetrics": {"width": 375, "height": 720}}}),
        )
    }

    fn with_options(url: &str, mut options: Value) -> Browser {
        let (driver, port) = eventually(start_driver);
        let downloads = TempDir::new().unwrap();
        let mut arguments = vec![
            "--headless",
            "--window-size=1360,1400",
            "--disable-background-networking",
            "--disable-dev-shm-usage",
        ];
        // Chromium's sandbox does not start as root, which is who runs tests in a container.
        if downloads.path().metadata().unwrap().uid() == 0 {
            arguments.push("--no-sandbox");
        }
        options["args"] = arguments.into();
        options["prefs"] = json!({"download.default_directory": downloads.path()});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(Capabilities::from_iter([("goog:chromeOptions".into(), options)]));
        let runtime = Runtime::new().unwrap();
        let client =
            runtime.block_on(builder.connect(&format!("http://127.0.0.1:{port}"))).unwrap();
        let browser = Browser { runtime, client, downloads, _driver: driver };
        browser.visit(url);
        browser
    }

    pub fn visit(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
        self.watch();
    }

    pub fn reload(&self) {
        self.runtime.block_on(self.client.refresh()).unwrap();
        self.watch();
    }

    /// Notes the errors of a page that has just been loaded.
    pub fn watch(&self) {
        self.run(WATCH, &[]);
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> String {
        self.sees(selector, "");
        self.run("return document.querySelector(arguments[0]).value", &[selector.into()])
            .as_str()
            .unwrap()
            .into()
    }

    pub fn back(&self) {
        self.runtime.block_on(self.client.back()).unwrap();
    }

    pub fn url(&self) -> String {
        self.runtime.block_on(self.client.current_url()).unwrap().into()
    }

    pub fn run(&self, script: &str, arguments: &[Value]) -> Value {
        self.runtime.block_on(self.client.execute(script, arguments.to_vec())).unwrap()
    }

    /// The error has the page's text, to show what is there instead.
    fn find(&self, selector: &str, text: &str) -> Result<Element, String> {
        let found = self.run(FIND, &[selector.into(), text.into()]);
        // WebDriver gives an element as an object whose one value is its id.
        let id = found.as_object().and_then(|reference| reference.values().next()?.as_str());
        let Some(id) = id else {
            let page = self.run("return document.body.innerText", &[]);
            return Err(format!("no {selector} with `{text}` in: {page}"));
        };
        Ok(Element::from_element_id(self.client.clone(), id.to_owned().into()))
    }

    /// Tries until the element is there and `act` succeeds on it.
    #[track_caller]
    fn act(&self, selector: &str, text: &str, act: impl AsyncFn(Element) -> Result<(), CmdError>) {
        eventually(|| {
            let element = self.find(selector, text)?;
            self.runtime.block_on(act(element)).map_err(|error| error.to_string())
        });
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        self.act(selector, text, async |_| Ok(()));
    }

    /// Clicks the link, button or label with this name.
    #[track_caller]
    pub fn click(&self, name: &str) {
        self.click_on("a[href], button, label, summary", name);
    }

    #[track_caller]
    pub fn click_on(&self, selector: &str, text: &str) {
        self.act(selector, text, async |element| element.click().await);
    }

    /// With the mouse, so that the second click hits whatever has moved under it.
    #[track_caller]
    pub fn double_click(&self, name: &str) {
        self.act("button", name, async |element| {
            let client = element.clone().client();
            let button = MOUSE_BUTTON_LEFT;
            let aim = PointerAction::MoveToElement { element, duration: None, x: 0.0, y: 0.0 };
            let pause = PointerAction::Pause { duration: Duration::from_millis(80) };
            let actions = MouseActions::new("mouse".into())
                .then(aim)
                .then(PointerAction::Down { button })
                .then(PointerAction::Up { button })
                .then(pause)
                .then(PointerAction::Down { button })
                .then(PointerAction::Up { button });
            client.perform_actions(actions).await
        });
    }

    /// Whether all of the first visible element with a text lies between the screen's sides, and
    /// its top is on the screen.
    #[track_caller]
    pub fn is_on_screen(&self, selector: &str, text: &str) -> bool {
        let script = "const [selector, text] = arguments;
            const {clientWidth, clientHeight} = document.documentElement;
            const found = [...document.querySelectorAll(selector)]
                .find(each => each.checkVisibility() && each.textContent.includes(text));
            const box = found?.getBoundingClientRect();
            return !!box && box.left >= 0 && box.right <= clientWidth
                && box.top > -1 && box.top < clientHeight";
        self.run(script, &[selector.into(), text.into()]) == true
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "", async |element| {
            element.clear().await.and(element.send_keys(text).await)
        });
    }

    /// Types wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        self.sees("main", "");
        self.runtime
            .block_on(async { self.client.active_element().await?.send_keys(keys).await })
            .unwrap();
    }

    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        self.sees(selector, "");
        let script = "return [...document.querySelectorAll(arguments[0])]
            .map(each => each.innerText.replace(/\\s+/g, ' ').trim())";
        serde_json::from_value(self.run(script, &[selector.into()])).unwrap()
    }

    /// The report's table, a line for each row.
    #[track_caller]
    pub fn table(&self) -> Vec<String> {
        self.texts(".breakdown :is(tbody, tfoot) tr")
    }

    pub fn choose(&self, selector: &str, files: &[PathBuf]) {
        let paths: Vec<String> = files.iter().map(|path| path.display().to_string()).collect();
        self.runtime
            .block_on(async {
                self.client.find(Locator::Css(selector)).await?.send_keys(&paths.join("\n")).await
            })
            .unwrap();
    }

    /// Puts real files where scripts can reach them, as `carrier.files`.
    pub fn stage_files(&self, files: &[PathBuf]) {
        self.sees("main", "");
        let add_input = "window.carrier?.remove();
            const input = document.createElement('input');
            Object.assign(input, {type: 'file', id: 'carrier', multiple: true, hidden: true});
            document.body.append(input)";
        self.run(add_input, &[]);
        self.choose("#carrier", files);
    }

    pub fn drop_files(&self, files: &[PathBuf]) {
        self.stage_files(files);
        let drop = "const dataTransfer = new DataTransfer();
            [...carrier.files].forEach(file => dataTransfer.items.add(file));
            const options = {dataTransfer, bubbles: true, cancelable: true};
            document.body.dispatchEvent(new DragEvent('drop', options))";
        self.run(drop, &[]);
    }

    pub fn downloaded(&self, name: &str) -> String {
        eventually(|| match std::fs::read_to_string(self.downloads.path().join(name)) {
            // The browser makes the file before it fills it.
            Ok(text) if !text.is_empty() => Ok(text),
            _ => Err(format!("{name} was not downloaded")),
        })
    }

    /// The URL of everything that the page has fetched.
    pub fn fetched(&self) -> Vec<String> {
        let script = "return performance.getEntriesByType('resource').map(entry => entry.name)";
        serde_json::from_value(self.run(script, &[])).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let faults = self.runtime.block_on(self.client.execute("return faults", Vec::new()));
        _ = self.runtime.block_on(self.client.clone().close());
        if !std::thread::panicking() {
            assert_eq!(faults.unwrap(), json!([]), "the page reported errors");
        }
    }
}
