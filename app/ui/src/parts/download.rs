//! Saves text, or an answer from the API, as a file.

use std::time::Duration;

use js_sys::Array;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_api::RequestUrl;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Blob, HtmlAnchorElement, Url};

use super::icon::{Icon, IconShape};
use crate::app::app;

/// Without it Excel takes UTF-8 for the system's code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub fn save_file(name: &str, text: &str) {
    _ = save(name, text);
}

fn save(name: &str, text: &str) -> Result<(), JsValue> {
    let mark = if name.ends_with(".csv") && !text.is_ascii() { BYTE_ORDER_MARK } else { "" };
    let blob = Blob::new_with_str_sequence(&Array::of2(&mark.into(), &text.into()))?;
    let url = Url::create_object_url_with_blob(&blob)?;
    let link: HtmlAnchorElement = document().create_element("a")?.unchecked_into();
    link.set_href(&url);
    link.set_download(name);
    link.click();
    set_timeout(move || _ = Url::revoke_object_url(&url), Duration::from_secs(60));
    Ok(())
}

/// A button that downloads an answer. `file` gives the file's name and the request.
#[component]
pub fn Download(
    label: &'static str,
    #[prop(optional)] class: &'static str,
    #[prop(into)] file: Callback<(), (String, RequestUrl)>,
) -> impl IntoView {
    let app = app();
    let download = move |_| {
        let (name, request) = file.run(());
        spawn_local(async move {
            match app.source().ask(&request, None).await {
                Ok(text) => save_file(&name, &text),
                Err(cause) => app.show_status(format!("Nothing was saved: {cause}")),
            }
        });
    };
    view! {
        <button class=class on:click=download>
            <Icon shape=IconShape::Download />
            {label}
        </button>
    }
}
