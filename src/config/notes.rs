//! What the log says about the configuration, once.

#[derive(Debug, Default)]
pub struct Notes {
    /// The settings that take effect, as `key = value` without secrets.
    pub in_use: Vec<String>,
    /// Keys that mean something only to Erlang or to plugins.
    pub(super) irrelevant: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Notes {
    pub(crate) fn log(&self) {
        if !self.irrelevant.is_empty() {
            let keys = self.irrelevant.join(", ");
            tracing::info!("ignoring keys for RabbitMQ's runtime, cluster or plugins: {keys}");
        }
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }
}
