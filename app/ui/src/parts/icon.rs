//! Line icons, drawn on a grid of 16 by 16.

use leptos::prelude::*;

/// What an icon shows.
#[derive(Clone, Copy)]
pub enum IconShape {
    Calendar,
    Close,
    Down,
    Download,
    Keyboard,
    Left,
    Link,
    Person,
    Plus,
    Print,
    Right,
    Theme,
    Up,
    Upload,
}

#[component]
pub fn Icon(shape: IconShape) -> impl IntoView {
    let path = match shape {
        IconShape::Calendar => "M2.5 3.5h11v10h-11zM2.5 6.5h11M5.5 2v3M10.5 2v3",
        IconShape::Close => "M4.5 4.5l7 7M11.5 4.5l-7 7",
        IconShape::Down => "M4.5 6.5L8 10l3.5-3.5",
        IconShape::Download => "M8 2.5V10M5 7l3 3 3-3M2.5 11v2.5h11V11",
        IconShape::Keyboard => "M1.5 4h13v8h-13zM4.5 6.75h.01M8 6.75h.01M11.5 6.75h.01M5 9.5h6",
        IconShape::Left => "M10 3.5L5.5 8l4.5 4.5",
        IconShape::Link => "M6.5 4.5h-2a3.5 3.5 0 000 7h2M9.5 4.5h2a3.5 3.5 0 010 7h-2M5.5 8h5",
        IconShape::Person => {
            "M8 8a2.75 2.75 0 100-5.5A2.75 2.75 0 008 8zM2.75 13.5a5.5 5 0 0110.5 0"
        }
        IconShape::Up => "M4.5 9.5L8 6l3.5 3.5",
        IconShape::Plus => "M8 3.5v9M3.5 8h9",
        IconShape::Print => "M4.5 5.5v-3h7v3M4.5 11.5H2v-6h12v6h-2.5M4.5 9h7v4.5h-7z",
        IconShape::Right => "M6 3.5L10.5 8 6 12.5",
        IconShape::Theme => "M8 2a6 6 0 100 12A6 6 0 008 2v12M8 5h5M8 8h6M8 11h5",
        IconShape::Upload => "M8 10V2.5M5 5.5l3-3 3 3M2.5 11v2.5h11V11",
    };
    view! {
        <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
            <path d=path />
        </svg>
    }
}
