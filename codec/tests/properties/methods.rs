//! Every method, in both directions.

use std::collections::BTreeSet;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{
    AMQPClass, access, basic, channel, confirm, connection, exchange, queue, tx,
};
use lebre_codec::{FrameKind, Method, MethodId, SyntaxError, method};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::reference::{AsOurs, Field, Fields, bytes, decode, encode, fields, only_frame};
use crate::seeded;

/// Their name for a field, which is ours unless another is given.
macro_rules! their {
    ($method:ident.$field:ident) => {
        $method.$field
    };
    ($method:ident.$field:ident $renamed:ident) => {
        $method.$renamed
    };
}

/// Each line is our method, theirs, the fields that both have, and any that theirs fixes.
macro_rules! pairs {
    ($(
        $ours:ident = $class:ident $module:ident::$theirs:ident
        { $($field:ident $(= $renamed:ident)?),* } $([$fixed:ident: $value:literal])?
    )*) => {
        /// Visits each method, filled in from `fields`, as ours and as theirs.
        #[allow(unused_mut, unused_variables, reason = "some methods have no fields")]
        #[allow(clippy::needless_update, reason = "some of ours have more fields")]
        pub fn each_method(fields: &Fields, mut visit: impl FnMut(Method<'_>, AMQPClass)) {$({
            let mut theirs = $module::$theirs::default();
            let mut places = 0_usize..;
            $(their!(theirs.$field $($renamed)?) = Field::pick(fields, places.next().unwrap());)*
            let ours = method::$ours {
                $($field: their!(theirs.$field $($renamed)?).as_ours(fields),)*
                $($fixed: $value,)?
                ..Default::default()
            };
            let mut frame = Vec::new();
            ours.write(&mut frame, 1);
            assert_eq!(method::$ours::parse(only_frame(&frame).payload), Some(ours));
            let theirs = AMQPClass::$class($module::AMQPMethod::$theirs(theirs.clone()));
            visit(Method::$ours(ours), theirs);
        })*}
    };
}

pairs! {
    ConnectionStart = Connection connection::Start {
        version_major, version_minor, server_properties, mechanisms, locales
    }
    ConnectionStartOk = Connection connection::StartOk {
        client_properties, mechanism, response, locale
    }
    ConnectionSecure = Connection connection::Secure { challenge }
    ConnectionSecureOk = Connection connection::SecureOk { response }
    ConnectionTune = Connection connection::Tune { channel_max, frame_max, heartbeat }
    ConnectionTuneOk = Connection connection::TuneOk { channel_max, frame_max, heartbeat }
    ConnectionOpen = Connection connection::Open { virtual_host }
    ConnectionOpenOk = Connection connection::OpenOk {}
    ConnectionClose = Connection connection::Close { reply_code, reply_text, class_id, method_id }
    ConnectionCloseOk = Connection connection::CloseOk {}
    ConnectionBlocked = Connection connection::Blocked { reason }
    ConnectionUnblocked = Connection connection::Unblocked {}
    ConnectionUpdateSecret = Connection connection::UpdateSecret { new_secret, reason }
    ConnectionUpdateSecretOk = Connection connection::UpdateSecretOk {}
    ChannelOpen = Channel channel::Open {}
    ChannelOpenOk = Channel channel::OpenOk {}
    ChannelFlow = Channel channel::Flow { active }
    ChannelFlowOk = Channel channel::FlowOk { active }
    ChannelClose = Channel channel::Close { reply_code, reply_text, class_id, method_id }
    ChannelCloseOk = Channel channel::CloseOk {}
    AccessRequest = Access access::Request { realm, exclusive, passive, active, write, read }
    AccessRequestOk = Access access::RequestOk {} [ticket: 1]
    ExchangeDeclare = Exchange exchange::Declare {
        exchange, kind, passive, durable, auto_delete, internal, no_wait = nowait, arguments
    }
    ExchangeDeclareOk = Exchange exchange::DeclareOk {}
    ExchangeDelete = Exchange exchange::Delete { exchange, if_unused, no_wait = nowait }
    ExchangeDeleteOk = Exchange exchange::DeleteOk {}
    ExchangeBind = Exchange exchange::Bind {
        destination, source, routing_key, no_wait = nowait, arguments
    }
    ExchangeBindOk = Exchange exchange::BindOk {}
    ExchangeUnbind = Exchange exchange::Unbind {
        destination, source, routing_key, no_wait = nowait, arguments
    }
    ExchangeUnbindOk = Exchange exchange::UnbindOk {}
    QueueDeclare = Queue queue::Declare {
        queue, passive, durable, exclusive, auto_delete, no_wait = nowait, arguments
    }
    QueueDeclareOk = Queue queue::DeclareOk { queue, message_count, consumer_count }
    QueueBind = Queue queue::Bind { queue, exchange, routing_key, no_wait = nowait, arguments }
    QueueBindOk = Queue queue::BindOk {}
    QueuePurge = Queue queue::Purge { queue, no_wait = nowait }
    QueuePurgeOk = Queue queue::PurgeOk { message_count }
    QueueDelete = Queue queue::Delete { queue, if_unused, if_empty, no_wait = nowait }
    QueueDeleteOk = Queue queue::DeleteOk { message_count }
    QueueUnbind = Queue queue::Unbind { queue, exchange, routing_key, arguments }
    QueueUnbindOk = Queue queue::UnbindOk {}
    BasicQos = Basic basic::Qos { prefetch_count, global }
    BasicQosOk = Basic basic::QosOk {}
    BasicConsume = Basic basic::Consume {
        queue, consumer_tag, no_local, no_ack, exclusive, no_wait = nowait, arguments
    }
    BasicConsumeOk = Basic basic::ConsumeOk { consumer_tag }
    BasicCancel = Basic basic::Cancel { consumer_tag, no_wait = nowait }
    BasicCancelOk = Basic basic::CancelOk { consumer_tag }
    BasicPublish = Basic basic::Publish { exchange, routing_key, mandatory, immediate }
    BasicReturn = Basic basic::Return { reply_code, reply_text, exchange, routing_key }
    BasicDeliver = Basic basic::Deliver {
        consumer_tag, delivery_tag, redelivered, exchange, routing_key
    }
    BasicGet = Basic basic::Get { queue, no_ack }
    BasicGetOk = Basic basic::GetOk {
        delivery_tag, redelivered, exchange, routing_key, message_count
    }
    BasicGetEmpty = Basic basic::GetEmpty {}
    BasicAck = Basic basic::Ack { delivery_tag, multiple }
    BasicReject = Basic basic::Reject { delivery_tag, requeue }
    BasicRecoverAsync = Basic basic::RecoverAsync { requeue }
    BasicRecover = Basic basic::Recover { requeue }
    BasicRecoverOk = Basic basic::RecoverOk {}
    BasicNack = Basic basic::Nack { delivery_tag, multiple, requeue }
    ConfirmSelect = Confirm confirm::Select { no_wait = nowait }
    ConfirmSelectOk = Confirm confirm::SelectOk {}
    TxSelect = Tx tx::Select {}
    TxSelectOk = Tx tx::SelectOk {}
    TxCommit = Tx tx::Commit {}
    TxCommitOk = Tx tx::CommitOk {}
    TxRollback = Tx tx::Rollback {}
    TxRollbackOk = Tx tx::RollbackOk {}
}

/// The reference sends the connection class on channel 0 only, and no other class there.
fn fitting_channel(method: &Method<'_>, channel: u16) -> u16 {
    if method.id().class == method::ConnectionStart::ID.class { 0 } else { channel }
}

fn written(method: Method<'_>, channel: u16) -> Vec<u8> {
    let mut out = Vec::new();
    method.write(&mut out, channel);
    out
}

#[test]
fn the_pairs_cover_every_method() {
    let fields = fields().new_tree(&mut TestRunner::new(seeded(1))).unwrap().current();
    let mut paired = BTreeSet::new();
    each_method(&fields, |ours, _| paired.extend(ours.id().name()));
    let ids = (0..256).flat_map(|class| (0..256).map(move |method| MethodId { class, method }));
    assert_eq!(paired, ids.filter_map(MethodId::name).collect());
}

#[test]
fn an_unknown_method_is_named_by_its_ids() {
    assert_eq!(Method::parse(&[0, 60, 0, 41]), Err(SyntaxError::UnknownMethod(60, 41)));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_reference_reads_what_we_write(fields in fields(), channel in 1..=u16::MAX) {
        each_method(&fields, |ours, theirs| {
            let channel = fitting_channel(&ours, channel);
            assert_eq!(decode(&written(ours, channel)), AMQPFrame::Method(channel, theirs));
        });
    }

    #[test]
    fn we_read_what_the_reference_writes(fields in fields(), channel in 1..=u16::MAX) {
        each_method(&fields, |ours, theirs| {
            let channel = fitting_channel(&ours, channel);
            let bytes = encode(&AMQPFrame::Method(channel, theirs));
            let frame = only_frame(&bytes);
            assert_eq!((frame.kind, frame.channel), (FrameKind::Method, channel));
            assert_eq!(MethodId::of(frame.payload), ours.id());
            assert_eq!(Method::parse(frame.payload), Ok(ours));
            assert_eq!(written(ours, channel), bytes);
        });
    }

    #[test]
    fn a_payload_that_is_cut_or_extended_is_refused(fields in fields(), cut: prop::sample::Index) {
        each_method(&fields, |ours, _| {
            let bytes = written(ours, 1);
            let payload = only_frame(&bytes).payload;
            let prefix = &payload[..cut.index(payload.len())];
            assert_eq!(Method::parse(prefix), Err(SyntaxError::Truncated));
            assert_eq!(Method::parse(&[payload, &[0]].concat()), Err(SyntaxError::TrailingBytes));
        });
    }

    #[test]
    fn a_methods_own_parser_takes_no_other_method(fields in fields()) {
        each_method(&fields, |ours, _| {
            let parsed = method::BasicAck::parse(only_frame(&written(ours, 1)).payload);
            assert_eq!(parsed.is_some(), ours.id() == method::BasicAck::ID);
        });
    }

    #[test]
    fn fields_that_the_reference_drops_survive(number: u32, ticket: u16, text in bytes(9)) {
        let qos = method::BasicQos { prefetch_size: number, prefetch_count: 1, global: true };
        let open = method::ConnectionOpen { virtual_host: b"/", capabilities: &text, insist: true };
        let access = method::AccessRequestOk { ticket };
        let methods =
            [Method::BasicQos(qos), Method::ConnectionOpen(open), Method::AccessRequestOk(access)];
        for method in methods {
            let bytes = written(method, 1);
            prop_assert_eq!(Method::parse(only_frame(&bytes).payload), Ok(method));
        }
    }

    #[test]
    fn binary_short_strings_round_trip(exchange in bytes(255), routing_key in bytes(255)) {
        let exchange = &exchange[..];
        let routing_key = &routing_key[..];
        let publish = method::BasicPublish { exchange, routing_key, ..Default::default() };
        let bytes = written(Method::BasicPublish(publish), 1);
        prop_assert_eq!(method::BasicPublish::parse(only_frame(&bytes).payload), Some(publish));
    }

    #[test]
    fn a_long_reply_text_is_cut_to_fit(text in prop::collection::vec(any::<u8>(), 255..600)) {
        let close = method::ChannelClose { reply_text: &text, method_id: 7, ..Default::default() };
        let bytes = written(Method::ChannelClose(close), 1);
        let cut = method::ChannelClose { reply_text: &text[..255], ..close };
        prop_assert_eq!(method::ChannelClose::parse(only_frame(&bytes).payload), Some(cut));
    }
}
