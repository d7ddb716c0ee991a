//! The Bill page: it loads a cloud bill, and compares it with what was allocated.

use leptos::prelude::*;
use slicebook_accounting::display::DisplayNumber;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, UnmatchedCosts};
use slicebook_api::Endpoint;
use slicebook_model::text::{counted, thousands};
use web_sys::File;

use super::month::month_query;
use crate::app::{App, app};
use crate::asking::{Panel, ask, fetch};
use crate::parts::{
    ConfirmDialog, Confirmation, EmptyState, ErrorNotice, FileButton, Listing, Submission,
};
use crate::route::Page;
use crate::source;

/// Each column's title and class.
const BILL_COLUMNS: &[(&str, &str)] = &[
    ("Period and account", ""),
    ("Lines", "number wide-only"),
    ("Instances", "number wide-only"),
    ("Whole bill", "number"),
    ("", ""),
];

/// The state of a bill's upload.
#[derive(Clone, Copy)]
struct Upload {
    app: App,
    fraction_sent: RwSignal<f64>,
    /// What the server says that it loaded.
    messages: RwSignal<Vec<String>>,
}

impl Upload {
    /// Uploads the parts of a bill, and then shows the month that most of its lines are for.
    async fn run(self, files: Vec<File>, earlier_bills: Vec<LoadedBill>) -> Result<(), String> {
        let on_progress = move |fraction| _ = self.fraction_sent.try_set(fraction);
        let reply = source::upload("bills", &files, on_progress).await;
        let reply = reply.map_err(|cause| format!("nothing was changed. {cause}"))?;
        self.messages.try_set(source::read(&reply)?);

        let bills: Vec<LoadedBill> = source::read(&source::get("bills").await?)?;
        let new_bills = bills.iter().filter(|bill| !earlier_bills.contains(bill));
        let has_left_page = self.fraction_sent.is_disposed();
        if let (Some(bill), false) = (new_bills.max_by_key(|bill| bill.lines), has_left_page) {
            self.app.replace_query(month_query(&bill.month));
        }
        Ok(())
    }

    fn progress_bar(self) -> impl IntoView {
        let is_sending = move || self.fraction_sent.get() < 1.0;
        view! {
            <label class="loading field">
                {move || if is_sending() { "Sending the bill…" } else { "Reading the bill…" }}
                <progress value=move || is_sending().then(|| self.fraction_sent.get())></progress>
            </label>
        }
    }
}

#[component]
pub fn BillPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<Reconciliation>(Endpoint::Reconciliation, move || app.query());
    let (bills, _) = fetch::<Vec<LoadedBill>>(|| "bills".into());
    let submission = Submission::new();
    let confirmation = RwSignal::new(None);
    let upload =
        Upload { app, fraction_sent: RwSignal::new(0.0), messages: RwSignal::new(Vec::new()) };

    let load = move |files: Vec<File>| {
        upload.fraction_sent.set(0.0);
        upload.messages.set(Vec::new());
        submission.run(upload.run(files, bills.get_untracked().unwrap_or_default()));
    };
    let messages = move || {
        let messages = upload.messages.get().into_iter();
        messages.map(|text| view! { <p class="banner" role="status">{text}</p> }).collect_view()
    };
    let rows = move || {
        let newest_first = bills.get().unwrap_or_default().into_iter().rev();
        newest_first.map(|bill| bill_row(bill, confirmation)).collect_view()
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Bill"</h1>
                <p class="muted">
                    "Nodes take the amortized cost of their instances' hours, in place of any \
                     price."
                </p>
            </div>
            <div class="actions" hidden=move || !app.may_edit()>
                <FileButton label="Load a bill" class="primary" multiple=true on_files=load />
            </div>
        </div>
        <Show when=move || submission.is_busy.get()>{upload.progress_bar()}</Show>
        <ErrorNotice cause=submission.error />
        {messages}
        <Panel progress>{move || latest.get().map(|loaded| reconciliation(&loaded.answer))}</Panel>
        <Show when=move || bills.read().as_ref().is_some_and(|bills| !bills.is_empty())>
            <Listing title="Loaded bills" headings=BILL_COLUMNS>{rows}</Listing>
        </Show>
        <ConfirmDialog step=confirmation />
    }
}

fn bill_row(bill: LoadedBill, confirmation: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let app = app();
    let identity = form_urlencoded::Serializer::new(String::new())
        .append_pair("account", &bill.account)
        .append_pair("period", &bill.period)
        .finish();
    let removal = Confirmation {
        title: "Remove this bill?",
        text: format!(
            "The nodes of account {} go back to their prices for the period from {}.",
            bill.account, bill.period
        ),
        button_label: "Remove it",
        path: format!("bills?{identity}"),
        is_deletion: true,
        revision: Some(bill.revision.clone()),
    };
    let href = app.link(Page::Bill, Some(month_query(&bill.month)));
    view! {
        <tr>
            <th scope="row">
                <a href=href>{bill.period.clone()}</a><small>{bill.account.to_string()}</small>
            </th>
            <td class="number wide-only">{thousands(bill.lines.into())}</td>
            <td class="number wide-only">{thousands(bill.instances as u128)}</td>
            <td class="number cost">{bill.invoiced.shown}</td>
            <td class="number">
                <button
                    hidden=move || !app.may_edit()
                    aria-label=format!("Remove the bill from {}", bill.period)
                    on:click=move |_| confirmation.set(Some(removal.clone()))
                >
                    "Remove"
                </button>
            </td>
        </tr>
    }
}

fn reconciliation(month: &Reconciliation) -> AnyView {
    if month.bills.is_empty() {
        let text = format!(
            "No bill covers {}, so its nodes cost their prices. Load a FOCUS export or an AWS Cost \
             and Usage Report with resource ids, as CSV, gzip or Parquet. Choose all its parts at \
             once: they replace any bill of the same account and period.",
            month.month
        );
        return view! {
            <EmptyState title="There is no bill for this month"><p>{text}</p></EmptyState>
        }
        .into_any();
    }
    view! {
        <section class="card statement reconciled" aria-label="Billed and allocated">
            {total(format!("Billed for nodes in {}", month.month), &month.matched)}
            {total("Allocated to workloads".into(), &month.workloads)}
            {total("Idle".into(), &month.idle)}
            {total("Difference".into(), &month.difference)}
        </section>
        {unmatched("Nodes without lines, at their prices", "node", &month.unmatched_nodes)}
        {unmatched("Lines that match no node", "item", &month.unmatched_lines)}
    }
    .into_any()
}

fn total(title: String, amount: &DisplayNumber) -> impl IntoView + use<> {
    view! {
        <div><h2>{title}</h2><p class="figure"><strong>{amount.shown.clone()}</strong></p></div>
    }
}

/// `noun` is what the footer counts.
fn unmatched(title: &'static str, noun: &str, costs: &UnmatchedCosts) -> AnyView {
    let footer = if costs.count == 0 {
        "There are none.".into()
    } else {
        let is_cut = costs.count > costs.listed.len();
        let ending = if is_cut { ", of which these are the first" } else { "" };
        format!("{} for {}{ending}.", costs.total.shown, counted(costs.count, noun))
    };
    let rows = costs.listed.iter().map(|(name, reason, cost)| {
        view! {
            <tr>
                <th scope="row">{name.to_string()}</th>
                <td class="muted">{reason.clone()}</td>
                <td class="number cost">{cost.shown.clone()}</td>
            </tr>
        }
    });
    let rows = rows.collect_view();
    let headings = &[("Name", ""), ("Why", ""), ("Cost", "number")];
    view! { <Listing title headings remark=Some(footer)>{rows}</Listing> }.into_any()
}
