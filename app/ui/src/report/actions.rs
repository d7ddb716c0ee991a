//! The buttons that save, export and share the Report or Efficiency view that is shown.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::report::{Bin, RangePreset};
use slicebook_api::links::LinkSubject;
use slicebook_api::{Endpoint, Overview, RequestUrl};
use slicebook_model::time::day_after;
use slicebook_render::Address;

use super::saved::SavedReports;
use crate::app::{App, app};
use crate::asking::LoadState;
use crate::parts::{Download, Icon, IconShape, Menu};
use crate::route::Page;
use crate::share::{Share, ShareOption};

/// `children` are the page's own buttons, which come first.
#[component]
pub fn Actions(
    page: Page,
    dates: Memo<Option<ReportDates>>,
    progress: LoadState,
    children: Children,
) -> impl IntoView {
    let app = app();
    let can_save = page == Page::Report && !app.route.read_untracked().is_local;
    let ways = RwSignal::new(Vec::new());
    // The last answer is of another view while the next one loads, and if that has failed.
    let current_dates = move || if progress.failure.read().is_none() { dates.get() } else { None };
    let copy = progress.when_loaded(move || copy_link(app, page, current_dates()));
    let share =
        progress.when_loaded(move || ways.set(share_options(page, &app.query(), current_dates())));
    view! {
        <div class="actions">
            {children()}
            {can_save.then(|| view! { <SavedReports /> })}
            {ExportMenu::new(page, dates).view()}
            <button title="For those who can sign in here" on:click=move |_| copy()>
                "Copy link"
            </button>
            <Share ways on_click=share />
        </div>
    }
}

#[derive(Clone, Copy)]
struct ExportMenu {
    app: App,
    is_report: bool,
    is_synthetic: bool,
    dates: Memo<Option<ReportDates>>,
    is_open: RwSignal<bool>,
}

impl ExportMenu {
    fn new(page: Page, dates: Memo<Option<ReportDates>>) -> ExportMenu {
        ExportMenu {
            app: app(),
            is_report: page == Page::Report,
            is_synthetic: expect_context::<Arc<Overview>>().provenance == Provenance::Demo,
            dates,
            is_open: RwSignal::new(false),
        }
    }

    fn view(self) -> impl IntoView {
        let print = move |_| {
            self.is_open.set(false);
            _ = window().print();
        };
        view! {
            <Menu
                is_open=self.is_open
                class="at-end"
                face=|| view! { "Export"<Icon shape=IconShape::Down /> }
            >
                {self.downloads()}
                <button class="option" on:click=print>
                    <Icon shape=IconShape::Print />
                    "Print"
                </button>
            </Menu>
        }
    }

    fn downloads(self) -> Vec<AnyView> {
        let (csv, html) = if self.is_report {
            (Endpoint::ReportCsv, Endpoint::ReportHtml)
        } else {
            (Endpoint::EfficiencyCsv, Endpoint::EfficiencyHtml)
        };
        let mut downloads = vec![
            self.download("CSV", csv, ".csv"),
            self.download("HTML, with the chart", html, ".html"),
        ];
        if self.is_report && self.dates.read_untracked().is_some() {
            downloads.push(self.download("FOCUS, by pod", Endpoint::FocusCsv, "-focus.csv"));
        }
        downloads
    }

    fn download(self, label: &'static str, endpoint: Endpoint, ending: &'static str) -> AnyView {
        let file = move || {
            self.is_open.set(false);
            (self.file_name(ending), self.request(endpoint))
        };
        view! { <Download class="option" label file /> }.into_any()
    }

    fn file_name(self, ending: &str) -> String {
        let prefix = if self.is_synthetic { "synthetic-" } else { "" };
        let subject = if self.is_report { "cost" } else { "efficiency" };
        let dates = self.dates.get_untracked();
        let period = dates.map_or("run-rate".into(), |dates| dates.days.join("-to-"));
        format!("{prefix}gpu-{subject}-{period}{ending}")
    }

    fn request(self, endpoint: Endpoint) -> RequestUrl {
        let mut address = untrack(|| self.app.query());
        if endpoint == Endpoint::FocusCsv {
            // FOCUS rows are by pod, with idle apart, and know no weeks.
            address.costs.group_by.clear();
            address.costs.share_idle = false;
            address.costs.bin = address.costs.bin.filter(|&bin| bin != Bin::Week);
        }
        RequestUrl { endpoint, address }
    }
}

/// A frozen link, a live one for the dates that are shown, and a live one whose dates roll on.
fn share_options(page: Page, address: &Address, dates: Option<ReportDates>) -> Vec<ShareOption> {
    let mut options = vec![ShareOption::frozen(link_subject(page, address))];
    let is_rolling = address.costs.from.is_none() || address.costs.to.is_none();
    let fixed = match dates {
        Some(dates) if is_rolling => with_days(address, &dates),
        Some(_) => Some(address.clone()),
        None => None,
    };
    if let Some(fixed) = &fixed {
        let subject = link_subject(page, fixed);
        options.push(ShareOption { title: "Live, for these dates", subject, is_live: true });
    }
    if is_rolling {
        let title = match address.costs.range {
            _ if fixed.is_none() => "Live, as the cluster stands",
            Some(RangePreset::MonthToDate) => "Live, always the month to date",
            Some(RangePreset::LastMonth) => "Live, always last month",
            _ => "Live, with rolling dates",
        };
        options.push(ShareOption { title, subject: link_subject(page, address), is_live: true });
    }
    options
}

fn link_subject(page: Page, address: &Address) -> LinkSubject {
    if page == Page::Report {
        LinkSubject::Report(address.to_string())
    } else {
        LinkSubject::Efficiency(address.to_string())
    }
}

fn with_days(address: &Address, dates: &ReportDates) -> Option<Address> {
    let [first, last] = &dates.days;
    Some(address.between([first.as_str().into(), day_after(last)?.into()]))
}

/// Fixes the link's dates, so that it shows the same figures tomorrow.
fn copy_link(app: App, page: Page, dates: Option<ReportDates>) {
    let mut address = untrack(|| app.query());
    let message = if app.route.read_untracked().is_local {
        "Link copied. It holds the view, so whoever opens it needs the same files."
    } else if let Some(dates) = dates {
        address = dates.fixed.parse().unwrap_or(address);
        "Link copied, with its dates fixed."
    } else {
        "Link copied."
    };
    app.copy_link(&app.link(page, Some(address)), message);
}
