//! Loads the cloud's bill, and shows it beside what was allocated.

use leptos::prelude::*;
use slicebook_accounting::display::DisplayNumber;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, UnmatchedCosts};
use slicebook_api::Endpoint;
use slicebook_model::text::{Text, counted, thousands};
use web_sys::File;

use super::{Parts, of_month};
use crate::app::app;
use crate::asking::{Panel, ask, fetch};
use crate::parts::{
    ConfirmDialog, Confirmation, EmptyState, ErrorNotice, FileButton, Listing, Submission,
};
use crate::route::Page;
use crate::source;

#[component]
pub fn BillPage() -> impl IntoView {
    let app = app();
    let submission = Submission::new();
    let step = RwSignal::new(None);
    let (latest, progress) = ask::<Reconciliation>(Endpoint::Reconciliation, move || app.query());
    let (bills, _) = fetch::<Vec<LoadedBill>>(|| "bills".into());
    let sent = RwSignal::new(0.0);
    let said = RwSignal::new(Vec::<String>::new());
    let load = move |files: Vec<File>| {
        let earlier = bills.get_untracked().unwrap_or_default();
        sent.set(0.0);
        said.set(Vec::new());
        submission.run(async move {
            let reply = source::upload("bills", &files, move |part| _ = sent.try_set(part)).await;
            said.try_set(source::read(
                &reply.map_err(|cause| format!("nothing was changed. {cause}"))?,
            )?);
            // It goes on to the month that most of the new lines are for.
            let all: Vec<LoadedBill> = source::read(&source::get("bills").await?)?;
            let new =
                all.iter().filter(|bill| !earlier.contains(bill)).max_by_key(|bill| bill.lines);
            if let Some(bill) = new.filter(|_| !sent.is_disposed()) {
                app.replace_query(of_month(&bill.month));
            }
            Ok(())
        });
    };
    let row = move |bill: LoadedBill| {
        let names = [("account", bill.account.as_str()), ("period", &bill.period)];
        let path = format!(
            "bills?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(names).finish()
        );
        let text = format!(
            "The nodes of account {} go back to their prices for the period from {}.",
            bill.account, bill.period
        );
        let remove = Confirmation {
            title: "Remove this bill?",
            text,
            button_label: "Remove it",
            path,
            is_deletion: true,
            revision: Some(bill.revision.clone()),
        };
        let month = of_month(&bill.month);
        view! {
            <tr>
                <th scope="row">
                    <a href=app.link(Page::Bill, Some(month))>{bill.period.clone()}</a>
                    <small>{bill.account.to_string()}</small>
                </th>
                <td class="number wide-only">{thousands(bill.lines.into())}</td>
                <td class="number wide-only">{thousands(bill.instances as u128)}</td>
                <td class="number cost">{bill.invoiced.shown}</td>
                <td class="number">
                    <button
                        hidden=move || !app.may_edit()
                        aria-label=format!("Remove the bill from {}", bill.period)
                        on:click=move |_| step.set(Some(remove.clone()))
                    >
                        "Remove"
                    </button>
                </td>
            </tr>
        }
    };
    view! {
        <Parts />
        <div class="heading">
            <div>
                <h1>"Bill"</h1>
                <p class="muted">
                    "Nodes take the amortised cost of their instances' hours, in place of any price."
                </p>
            </div>
            <div class="actions" hidden=move || !app.may_edit()>
                <FileButton label="Load a bill" class="primary" multiple=true on_files=load />
            </div>
        </div>
        <Show when=move || submission.is_busy.get()>
            <label class="reading field">
                {move || {
                    if sent.get() < 1.0 { "Sending the bill…" } else { "Reading the bill…" }
                }}<progress value=move || Some(sent.get()).filter(|&part| part < 1.0)></progress>
            </label>
        </Show>
        <ErrorNotice cause=submission.error />
        {move || {
            said
                .get()
                .into_iter()
                .map(|line| {
                    view! {
                        <p class="banner" role="status">
                            {line}
                        </p>
                    }
                })
                .collect_view()
        }}
        <Panel progress>{move || latest.get().map(|latest| reconciled(&latest.answer))}</Panel>
        <Show when=move || bills.read().as_ref().is_some_and(|bills| !bills.is_empty())>
            <Listing
                title="Loaded bills"
                headings=&[
                    ("Period and account", ""),
                    ("Lines", "number wide-only"),
                    ("Instances", "number wide-only"),
                    ("Whole bill", "number"),
                    ("", ""),
                ]
            >
                {move || bills.get().into_iter().flatten().rev().map(row).collect_view()}
            </Listing>
        </Show>
        <ConfirmDialog step />
    }
}

fn reconciled(month: &Reconciliation) -> AnyView {
    if month.bills.is_empty() {
        let text = format!(
            "No bill covers {}, so its nodes cost their prices. Load a FOCUS export or an AWS Cost and Usage Report with resource ids, as CSV, gzip or Parquet. Choose all its parts at once: they replace any bill of the same account and period.",
            month.month
        );
        return view! {
            <EmptyState title="There is no bill for this month">
                <p>{text}</p>
            </EmptyState>
        }
        .into_any();
    }
    let figure = |title: String, figure: &DisplayNumber| {
        view! {
            <div>
                <h2>{title}</h2>
                <p class="figure">
                    <strong>{figure.shown.clone()}</strong>
                </p>
            </div>
        }
    };
    view! {
        <section class="card statement reconciled" aria-label="Billed and allocated">
            {figure(format!("Billed for GPU nodes in {}", month.month), &month.matched)}
            {figure("Allocated to workloads".into(), &month.workloads)}
            {figure("Allocated to idle".into(), &month.idle)}
            {figure("Difference".into(), &month.difference)}
        </section>
        {unmatched("GPU nodes without lines, at their prices", "node", &month.unmatched_nodes)}
        {unmatched("Lines that no GPU node took", "item", &month.unmatched_lines)}
    }
    .into_any()
}

fn unmatched(
    title: &'static str,
    noun: &str,
    UnmatchedCosts { count, total, listed }: &UnmatchedCosts,
) -> AnyView {
    let remark = match count {
        0 => "There are none.".into(),
        _ => format!(
            "{} for {}{}.",
            total.shown,
            counted(*count, noun),
            if *count > listed.len() { ", of which these are the first" } else { "" }
        ),
    };
    let row = |(name, why, cost): &(Text, String, DisplayNumber)| {
        view! {
            <tr>
                <th scope="row">{name.to_string()}</th>
                <td class="muted">{why.clone()}</td>
                <td class="number cost">{cost.shown.clone()}</td>
            </tr>
        }
    };
    let rows = listed.iter().map(row).collect_view();
    view! {
        <Listing
            title
            headings=&[("Name", ""), ("Why", ""), ("Cost", "number")]
            remark=Some(remark)
        >
            {rows}
        </Listing>
    }
    .into_any()
}
