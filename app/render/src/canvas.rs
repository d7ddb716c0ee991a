//! A plotters backend that writes SVG elements with CSS classes.
//!
//! The stylesheet thus gives a chart its colours in every theme, and users' text is escaped.

use std::convert::Infallible;

use maud::html;
use plotters::style::RGBColor;
use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
};

/// In pixels, and generous for the chart's 12 px text.
pub const CHARACTER_WIDTH: u32 = 7;

type DrawResult<T = ()> = Result<T, DrawingErrorKind<Infallible>>;

/// Appends what plotters draws to `elements`.
pub struct Canvas<'a> {
    /// Width and height.
    pub size: (u32, u32),
    /// What [`class_colour`] indexes.
    pub classes: &'a [String],
    pub elements: &'a mut String,
}

/// The colour that stands for the class at `index`, since plotters knows only colours.
pub fn class_colour(index: usize) -> RGBColor {
    RGBColor(index as u8, 0, 0)
}

impl<'a> Canvas<'a> {
    /// `None` for what is transparent, which is not drawn.
    fn class(&self, colour: BackendColor) -> Option<&'a String> {
        if colour.alpha > 0.0 { self.classes.get(usize::from(colour.rgb.0)) } else { None }
    }
}

impl DrawingBackend for Canvas<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.size
    }

    fn ensure_prepared(&mut self) -> DrawResult {
        Ok(())
    }

    fn present(&mut self) -> DrawResult {
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, colour: BackendColor) -> DrawResult {
        self.draw_rect((x, y), (x + 1, y + 1), &colour, true)
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        (x1, y1): BackendCoord,
        (x2, y2): BackendCoord,
        style: &S,
    ) -> DrawResult {
        if let Some(class) = self.class(style.color()) {
            let line = html! { line class=(class) x1=(x1) y1=(y1) x2=(x2) y2=(y2) {} };
            self.elements.push_str(&line.into_string());
        }
        Ok(())
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        (left, top): BackendCoord,
        (right, bottom): BackendCoord,
        style: &S,
        _is_filled: bool,
    ) -> DrawResult {
        if let Some(class) = self.class(style.color()) {
            let rectangle = html! {
                rect class=(class) x=(left) y=(top) width=(right - left) height=(bottom - top) {}
            };
            self.elements.push_str(&rectangle.into_string());
        }
        Ok(())
    }

    fn draw_text<S: BackendTextStyle>(
        &mut self,
        text: &str,
        style: &S,
        (x, y): BackendCoord,
    ) -> DrawResult {
        let anchor = match style.anchor().h_pos {
            HPos::Left => "start",
            HPos::Center => "middle",
            HPos::Right => "end",
        };
        let shift_down = match style.anchor().v_pos {
            VPos::Top => "0.8em",
            VPos::Center => "0.35em",
            VPos::Bottom => "0",
        };
        let label = html! { text x=(x) y=(y) dy=(shift_down) text-anchor=(anchor) { (text) } };
        self.elements.push_str(&label.into_string());
        Ok(())
    }

    fn estimate_text_size<S: BackendTextStyle>(&self, text: &str, _: &S) -> DrawResult<(u32, u32)> {
        Ok((text.chars().count() as u32 * CHARACTER_WIDTH, 12))
    }
}
