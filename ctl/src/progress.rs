//! Long work, shown on standard error if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::Output;

const TICK: Duration = Duration::from_millis(200);

/// The bar is erased when it is dropped.
pub fn bar(output: &Output, template: &'static str) -> ProgressBar {
    if output.is_quiet() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}
