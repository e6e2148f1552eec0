//! Notices that a listener's files have been replaced.
//!
//! It compares contents, because times and notifications miss swapped links and network mounts.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use super::Settings;
use super::material::{Loaded, Material};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Reloader {
    settings: Settings,
    in_use: Material,
    last_seen: Material,
}

impl Reloader {
    pub fn new(settings: Settings, in_use: Material) -> Self {
        Self { settings, last_seen: in_use.clone(), in_use }
    }

    pub fn run(mut self, current: &watch::Sender<Loaded>) {
        let mut last_error = None;
        while !current.is_closed() {
            std::thread::sleep(INTERVAL);
            let error = match self.poll() {
                Ok(None) => None,
                Ok(Some(loaded)) => {
                    current.send_replace(loaded);
                    let certificate = self.settings.certificate.display();
                    tracing::info!(%certificate, "reloaded the TLS files");
                    None
                }
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(why) = error.as_ref().filter(|_| error != last_error) {
                tracing::error!("keeping the old TLS files: {why}");
            }
            last_error = error;
        }
    }

    /// Loads the files once the same change has been seen twice, because a half-written chain can
    /// look like a whole one.
    fn poll(&mut self) -> Result<Option<Loaded>> {
        let found = Material::read(&self.settings)?;
        let before = std::mem::replace(&mut self.last_seen, found.clone());
        if found != before || found == self.in_use {
            return Ok(None);
        }
        let loaded = found.load(&self.settings)?;
        // Only a new certificate has its dates checked, so that an authority can be withdrawn even
        // while the listener's certificate is out of date.
        if !found.has_same_certificate(&self.in_use) {
            found.check_dates(&self.settings)?;
        }
        loaded.log_rejections(&self.settings);
        self.in_use = found;
        Ok(Some(loaded))
    }
}
