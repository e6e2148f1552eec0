//! What lebre adds. On RabbitMQ, one test of each addition shows what happens instead.

mod deduplication;
mod delayed_messages;
mod delayed_retry;
mod disciplines;
mod stream_cursors;
