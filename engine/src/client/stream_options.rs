//! The arguments of a stream's consumer.

use bytes::Bytes;
use lebre_codec::{Table, Value};

use crate::catalog::arguments::{invalid, parse_age};
use crate::display_value::DisplayValue;
use crate::error::{Error, Resource};
use crate::rpc::{ConsumerOptions, StreamOptions, StreamStart};

pub fn parse(
    stream: Resource<'_>,
    consumer: &ConsumerOptions,
    arguments: Table<'_>,
) -> Result<StreamOptions, Error> {
    if consumer.prefetch == 0 {
        return Err(Error::precondition(format_args!(
            "consumer prefetch count is not set for stream {stream}"
        )));
    }
    if consumer.no_ack {
        return Err(Error::not_implemented(format_args!(
            "automatic acknowledgement not supported by stream {stream}"
        )));
    }
    if consumer.metered {
        return Err(Error::not_implemented(format_args!("{stream} does not support global qos")));
    }
    let text = |value: Value<'_>| value.as_string().map(Bytes::copy_from_slice);
    let filter = match arguments.get("x-stream-filter").map(|value| (value, value.as_array())) {
        None => Some(Vec::new()),
        Some((_, Some(items))) => {
            items.map(text).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
        }
        // RabbitMQ ignores a value of any other type.
        Some((value, None)) => Some(text(value).into_iter().collect()),
    };
    let not_strings = || invalid(stream, "x-stream-filter", "\"expected one or more strings\"");
    Ok(StreamOptions {
        start: arguments
            .get("x-stream-offset")
            .map_or(Ok(StreamStart::Next), |offset| start(stream, offset))?,
        filter: filter.ok_or_else(not_strings)?.into_iter().collect(),
        match_unfiltered: arguments.get("x-stream-match-unfiltered").and_then(Value::as_bool)
            == Some(true),
        cursor: arguments.get("x-stream-cursor").and_then(text),
    })
}

fn start(stream: Resource<'_>, value: Value<'_>) -> Result<StreamStart, Error> {
    let start = match value.as_string() {
        Some(b"first") => Some(StreamStart::Offset(0)),
        Some(b"last") => Some(StreamStart::Last),
        Some(b"next") => Some(StreamStart::Next),
        Some(age) => parse_age(age).map(StreamStart::Age),
        None => {
            let offset = value
                .as_integer()
                .map(|offset| StreamStart::Offset(offset.try_into().unwrap_or(0)));
            offset.or(value
                .as_timestamp()
                .map(|seconds| StreamStart::Time(seconds.saturating_mul(1000))))
        }
    };
    start.ok_or_else(|| {
        let reason = format!(
            "{{invalid_stream_offset_arg,{{{},<<\"{}\">>}}}}",
            value.type_name(),
            DisplayValue(value)
        );
        invalid(stream, "x-stream-offset", &reason)
    })
}
