//! Long work, shown on standard error if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::console::Console;

const TICK: Duration = Duration::from_millis(200);

/// It is wiped when it is dropped.
pub fn bar(console: &Console, template: &'static str) -> ProgressBar {
    if console.is_quiet() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}
