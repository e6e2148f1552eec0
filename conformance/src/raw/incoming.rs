//! What the broker sends.

use lapin::BasicProperties;
use lapin::protocol::{AMQPClass, basic, channel, connection, parse_class, queue};

use super::method::Id;

/// A method, with its content if it has any.
#[derive(Debug)]
pub struct Incoming {
    pub channel: u16,
    pub id: Id,
    /// The method frame's payload, ids included.
    pub payload: Vec<u8>,
    pub content: Content,
}

#[derive(Debug, Default)]
pub struct Content {
    /// As encoded, flags first.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    pub body_frame_sizes: Vec<usize>,
}

impl Content {
    pub fn parsed_properties(&self) -> BasicProperties {
        let parsed = basic::parse_properties(self.properties.as_slice());
        parsed.expect("the properties are well formed").1
    }
}

macro_rules! expect_method {
    ($name:ident, $class:ident, $module:ident::$method:ident) => {
        #[track_caller]
        pub fn $name(&self) -> $module::$method {
            match self.parsed() {
                AMQPClass::$class($module::AMQPMethod::$method(method)) => method,
                other => panic!("expected {}, got {other:?}", stringify!($method)),
            }
        }
    };
}

impl Incoming {
    expect_method!(start, Connection, connection::Start);
    expect_method!(tune, Connection, connection::Tune);
    expect_method!(flow_ok, Channel, channel::FlowOk);
    expect_method!(declare_ok, Queue, queue::DeclareOk);
    expect_method!(consume_ok, Basic, basic::ConsumeOk);
    expect_method!(cancel, Basic, basic::Cancel);
    expect_method!(cancel_ok, Basic, basic::CancelOk);
    expect_method!(deliver, Basic, basic::Deliver);
    expect_method!(get_ok, Basic, basic::GetOk);
    expect_method!(ack, Basic, basic::Ack);

    #[track_caller]
    pub fn parsed(&self) -> AMQPClass {
        let (rest, method) =
            parse_class(self.payload.as_slice()).expect("the method is well formed");
        assert!(rest.is_empty(), "{rest:?} follows {method:?}");
        method
    }

    #[track_caller]
    pub fn close(&self) -> Close {
        match self.parsed() {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) if self.channel == 0 => {
                let blamed = (close.class_id, close.method_id);
                Close::connection(close.reply_code, blamed, close.reply_text.as_str())
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                let blamed = (close.class_id, close.method_id);
                Close::channel(close.reply_code, blamed, close.reply_text.as_str())
            }
            other => panic!("expected a close, got {other:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Channel,
    Connection,
}

/// Why the broker closed a channel or a connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Close {
    pub scope: Scope,
    pub code: u16,
    pub method: Id,
    pub text: String,
}

impl Close {
    pub fn channel(code: u16, method: Id, text: &str) -> Self {
        Self { scope: Scope::Channel, code, method, text: text.to_owned() }
    }

    pub fn connection(code: u16, method: Id, text: &str) -> Self {
        Self { scope: Scope::Connection, ..Self::channel(code, method, text) }
    }

    /// Compares only the beginning of the text, for replies that end in a dump of Erlang terms.
    #[track_caller]
    pub fn assert_begins_as(mut self, expected: &Self) {
        if self.text.starts_with(&expected.text) {
            self.text.truncate(expected.text.len());
        }
        assert_eq!(&self, expected);
    }
}
