//! Draws plots as polygons and labels.
//!
//! A plot that needs no interaction is drawn once, here, for both the web pages and the PDF.

mod axes;
mod chart;
mod heat;
mod legend;
mod roofline;
mod spider;
mod timeline;

pub(crate) use self::chart::chart;
pub use self::roofline::roofline_density;
pub(crate) use self::roofline::{HardwarePeaks, roofline};
pub(crate) use self::spider::{SpiderAxis, spider};
pub use self::timeline::{Bar, Lane, timeline};
pub use crate::description::Drawing;
