//! The `log` keys.

use tracing::level_filters::LevelFilter;

use super::reader::Reader;
use super::values::{self, boolean, choice, number};
use crate::logging::{Destination, Format, Output, Rotation, Settings};

const LEVELS: &[(&str, LevelFilter)] = &[
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("notice", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("critical", LevelFilter::ERROR),
    ("alert", LevelFilter::ERROR),
    ("emergency", LevelFilter::ERROR),
    ("none", LevelFilter::OFF),
];

/// RabbitMQ's categories, and the modules that log what they cover.
const CATEGORIES: &[(&str, &[&str])] = &[
    ("connection", &["lebre_amqp091", "lebre_engine::client::sasl", "lebre::listener"]),
    ("channel", &["lebre_amqp091::channel"]),
];

pub fn read(reader: &mut Reader) -> Settings {
    let default_level = reader.take("log.default.level", choice(LEVELS));
    let [console, file] = ["console", "file"].map(|output| {
        let formats = [("plaintext", Format::Text), ("json", Format::Json)];
        let format = reader.take(&format!("log.{output}.formatter"), choice(&formats));
        (reader.take(&format!("log.{output}.level"), choice(LEVELS)), format)
    });
    let output = |destination, (level, format): (Option<LevelFilter>, Option<Format>)| Output {
        destination,
        level: level.or(default_level).unwrap_or(LevelFilter::INFO),
        format: format.unwrap_or(Format::Text),
    };
    let streams = [("stdout", Destination::Stdout), ("stderr", Destination::Stderr)];
    let stream = reader.take("log.console.stdio", choice(&streams)).unwrap_or(Destination::Stderr);
    let wants_console = reader.take("log.console", boolean);
    let outputs = match (log_file(reader), wants_console) {
        (Some(path), Some(true)) => vec![output(path, file), output(stream, console)],
        (Some(path), _) => vec![output(path, file)],
        (None, Some(true)) => vec![output(stream, console)],
        // RabbitMQ would log to its default file, for which the console stands in.
        (None, _) => vec![output(stream, (console.0.or(file.0), console.1.or(file.1)))],
    };

    let mut module_levels = Vec::new();
    for (category, modules) in CATEGORIES {
        if let Some(level) = reader.take(&format!("log.{category}.level"), choice(LEVELS)) {
            module_levels.extend(modules.iter().map(|module| (*module, level)));
        }
    }
    Settings { outputs, module_levels }
}

fn log_file(reader: &mut Reader) -> Option<Destination> {
    let folder = reader.take("log.dir", values::path);
    let name = reader.take("log.file", |value| match boolean(value) {
        Ok(false) => Ok(None),
        Ok(true) => Err("expected a path, or false".into()),
        Err(_) => values::path(value).map(Some),
    });
    let [size, default_size] = ["file", "default"]
        .map(|output| reader.take(&format!("log.{output}.rotation.size"), values::amount));
    let [count, default_count] = ["file", "default"]
        .map(|output| reader.take(&format!("log.{output}.rotation.count"), number(0..=1000)));
    let rotation = Rotation {
        max_bytes: size.or(default_size).filter(|size| *size > 0),
        kept_files: count.or(default_count).unwrap_or(1),
    };
    let name = name.unwrap_or_else(|| folder.is_some().then(|| "lebre.log".into()));
    if name.is_none() {
        // There is no file to rotate.
        for output in ["file", "default"] {
            reader.ignore(&format!("log.{output}.rotation.date"));
            reader.ignore(&format!("log.{output}.rotation.compress"));
        }
    }
    Some(Destination::File(folder.unwrap_or_default().join(name?), rotation))
}
