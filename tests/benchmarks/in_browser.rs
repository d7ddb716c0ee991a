//! Times page loads and edits in Chromium, by the page's own clock.

use anyhow::Result;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::planning::{sheets, with_hosts};
use crate::program::Home;
use crate::synthetic;

/// Clicks a button, and gives the milliseconds until each of some selectors matches.
const UNTIL: &str = "const [button, selectors] = arguments, start = performance.now();
    document.querySelector(button).click();
    const until = selector => new Promise(resolve => new MutationObserver(() => document.querySelector(selector) && resolve(performance.now() - start))
        .observe(document.body, {subtree: true, childList: true, characterData: true, attributes: true}));
    return Promise.all(selectors.map(until))";

/// Makes edits in turn. Each is timed until the page has changed and been laid out.
const EDITS: &str = "const [names] = arguments, times = names.map(() => []);
    const button = name => [...document.querySelectorAll('button')].find(each => (each.ariaLabel ?? each.textContent) === name);
    return (async () => {
        for (let round = 0; round < 15; round++) for (const [index, name] of names.entries()) {
            await new Promise(resolve => setTimeout(resolve, 60));
            const [target, before] = [button(name), document.querySelector('main').innerHTML], start = performance.now();
            target.click();
            await new Promise(resolve => Object.assign(new MessageChannel(), {go() { this.port1.onmessage = resolve; this.port2.postMessage(0) }}).go());
            document.body.offsetHeight;
            times[index].push(performance.now() - start);
            if (document.querySelector('main').innerHTML === before) throw new Error(`${name} changed nothing`);
        }
        return times.map(own => own.sort((a, b) => a - b)[7]);
    })()";

fn milliseconds(times: &Value) -> Vec<f64> {
    times.as_array().into_iter().flatten().filter_map(Value::as_f64).collect()
}

pub fn run() -> Result<()> {
    let home = Home::new();
    synthetic::write_history(&home.path("history.json"), &synthetic::runs(1000, 30_000, 1))?;
    let server = home.serve("history.json --history --from 2026-09-01 --to 2026-11-30");
    let browser = Browser::open(&format!("{}?page=plan", server.url));
    browser.sees(".verdict", "MIG");
    let sent = "return performance.getEntriesByType('resource').find(entry => entry.name.endsWith('page_bg.wasm')).transferSize";
    println!("Chromium fetched the page's module in {} bytes", browser.run(sent, &[]));
    browser.click("node-1 GPU 0");
    let edits = [
        "Fill with 1g.5gb",
        "Apply to node",
        "Apply to pool",
        "Undo",
        "Whole GPU",
        "Apply to pool",
    ];
    let times = milliseconds(&browser.run(EDITS, &[json!(edits)]));
    println!("Hand edits on 1,000 GPUs:");
    for (name, time) in edits.iter().zip(times) {
        println!("  {name}: {time:.1} ms");
    }

    let mut random = fastrand::Rng::with_seed(crate::seed()?);
    let mut fleets = vec![("GPUs only", 3000, sheets(&mut random, 3000).to_vec())];
    fleets
        .extend((0..6).map(|turn| ("with CPU and RAM", 4000, with_hosts(&mut random, 4000, turn))));
    for (shape, count, sheets) in fleets {
        browser.click("New");
        browser.drop_files(&[
            home.write("offers.csv", &sheets[0]),
            home.write("workloads.csv", &sheets[1]),
        ]);
        // It searches once by itself, and the second search is timed.
        browser.sees(".verdict", "MIG");
        let ends = [
            ".mixed .figure",
            ".mixed .proof.final",
            ".candidates:has(.none .figure):has(.single .figure):has(.mixed .figure)",
            ".verdict:not(:empty)",
        ];
        let times = milliseconds(&browser.run(UNTIL, &[json!(".solver .search"), json!(ends)]));
        println!(
            "{count} workloads, {shape}: mixed {:.0} ms and final {:.0} ms, a plan for each strategy {:.0} ms, every search ended {:.0} ms",
            times[0], times[1], times[2], times[3]
        );
    }

    let dump =
        crate::input("snapshot-200.json", |path| synthetic::write_snapshot(path, 200_000_000))?;
    browser.click("Report");
    let start = std::time::Instant::now();
    browser.drop_files(&[dump]);
    browser.sees(".heading", "Run rate");
    browser.sees("tfoot", "Total");
    println!("A dropped dump of 200 MB: {:.1?}", start.elapsed());
    Ok(())
}

/// Changes the filter in the page's address, where its controls put it. Each is timed until the
/// frame with the new chart is over.
const FILTERS: &str =
    "const [addresses] = arguments, times = [], chart = () => document.querySelector('.plot')?.outerHTML;
    return (async () => {
        for (const address of addresses) {
            await new Promise(resolve => setTimeout(resolve, 300));
            const before = chart(), start = performance.now();
            history.pushState(null, '', address);
            dispatchEvent(new PopStateEvent('popstate'));
            while ([before, undefined].includes(chart())) await new Promise(requestAnimationFrame);
            await new Promise(resolve => setTimeout(resolve));
            times.push(performance.now() - start);
        }
        return times.sort((a, b) => a - b);
    })()";

pub fn filter_changes(server_url: &str) {
    let address =
        |team| format!("?{}&filter=label:team%3Dteam-{team}&group_by=workload", crate::MONTH);
    let browser = Browser::open(&format!("{server_url}{}", address(0)));
    browser.sees("tfoot", "Total");
    let times = milliseconds(&browser.run(FILTERS, &[(1..=21).map(address).collect()]));
    println!(
        "  from a change of filter to the painted chart: {:.0} ms, at most {:.0} ms",
        times[10], times[20]
    );
}
