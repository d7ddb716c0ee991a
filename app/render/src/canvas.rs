//! A plotters backend that draws SVG elements with classes, so that the stylesheet gives a chart its
//! colours in every theme, and users' text can never become markup.

use std::convert::Infallible;

use maud::html;
use plotters::style::RGBColor;
use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
};

/// Generous for the chart's 12 px figures.
pub const CHARACTER_WIDTH: u32 = 7;

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

pub struct Canvas<'a> {
    pub size: (u32, u32),
    pub classes: &'a [String],
    pub elements: &'a mut String,
}

/// The colour that stands for the class at `index`, since plotters knows only colours.
pub fn ink(index: usize) -> RGBColor {
    RGBColor(index as u8, 0, 0)
}

impl Canvas<'_> {
    fn class(&self, colour: BackendColor) -> Option<String> {
        self.classes.get(usize::from(colour.rgb.0)).filter(|_| colour.alpha > 0.0).cloned()
    }
}

impl DrawingBackend for Canvas<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.size
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, colour: BackendColor) -> Drawn {
        self.draw_rect((x, y), (x + 1, y + 1), &colour, true)
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
    ) -> Drawn {
        let line =
            |class| html! { line class=(class) x1=(from.0) y1=(from.1) x2=(to.0) y2=(to.1) {} }.0;
        self.elements.extend(self.class(style.color()).map(line));
        Ok(())
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        (x, y): BackendCoord,
        end: BackendCoord,
        style: &S,
        _: bool,
    ) -> Drawn {
        let rectangle = |class| {
            html! { rect class=(class) x=(x) y=(y) width=(end.0 - x) height=(end.1 - y) {} }.0
        };
        self.elements.extend(self.class(style.color()).map(rectangle));
        Ok(())
    }

    fn draw_text<S: BackendTextStyle>(
        &mut self,
        text: &str,
        style: &S,
        (x, y): BackendCoord,
    ) -> Drawn {
        let anchor = match style.anchor().h_pos {
            HPos::Left => "start",
            HPos::Center => "middle",
            HPos::Right => "end",
        };
        let drop = match style.anchor().v_pos {
            VPos::Top => "0.8em",
            VPos::Center => "0.35em",
            VPos::Bottom => "0",
        };
        self.elements
            .push_str(&html! { text x=(x) y=(y) dy=(drop) text-anchor=(anchor) { (text) } }.0);
        Ok(())
    }

    fn estimate_text_size<S: BackendTextStyle>(
        &self,
        text: &str,
        _: &S,
    ) -> Result<(u32, u32), DrawingErrorKind<Infallible>> {
        Ok((text.chars().count() as u32 * CHARACTER_WIDTH, 12))
    }
}
