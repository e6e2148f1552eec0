//! `lebre serve --config`: the keys of `rabbitmq.conf`. TLS has a folder of its own.

mod alarms;
mod defaults;
mod definitions;
mod logs;
mod samples;
